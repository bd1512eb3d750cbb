#include "cleat/cpp_cpu.h"

#include "base/os.h"
#include "cpu/gemm.h"
#include "cpu/gemm_kernel.h"
#include "cpu/ops.h"
#include "cpu/worker_lane.h"
#include "device/engine.h"
#include "device/spec.h"

namespace cleat {
namespace {

DeviceSpec DefaultSpec() {
  DeviceSpec spec;
  spec.mutable_cpu();
  return spec;
}

internal::DeviceSetup SetupFor(const DeviceSpec& spec) {
  internal::ValidateSpec(spec);
  internal::Require(spec.has_cpu(), "CppCPU: the spec is for OpenCL; use OpenDevice");
  const uint64_t memory = internal::os::PhysicalMemory();
  internal::DeviceSetup setup{.spec = spec, .memory_bytes = memory, .largest_block = memory};
  if (!spec.cpu().has_threads()) setup.spec.mutable_cpu()->set_threads(internal::os::UsableCores());
  setup.spec.mutable_cpu()->set_gemm(spec.cpu().gemm());
  internal::Require<Unsupported>(
      spec.cpu().gemm() != DeviceSpec::Cpu::HIGHWAY || internal::cpu::HasGemmKernel(),
      "The spec asks for HIGHWAY products, but they need an x86 processor with AVX2");
  return setup;
}

}  // namespace

CppCPU::CppCPU() : CppCPU(DefaultSpec()) {}
CppCPU::CppCPU(const DeviceSpec& spec) : Device(SetupFor(spec)) {}

DeviceInfo CppCPU::info() const {
  DeviceInfo info;
  info.name = internal::os::ProcessorName();
  info.type = "CPU";
  info.driver =
      fmt::format("{}, {} threads", internal::cpu::OneDnnVersion(), spec().cpu().threads());
  info.spec = "cpu";
  info.memory_bytes = internal::os::PhysicalMemory();
  info.precisions = {"f64", "f32", "f16", "bf16"};
  if (internal::cpu::HasGemmKernel()) info.gemm_providers.emplace_back("HIGHWAY");
  info.gemm_providers.emplace_back("ONEDNN");
  return info;
}

std::unique_ptr<internal::Memory> CppCPU::Allocate(Place /*place*/, size_t size) {
  return internal::AllocateHostMemory(size);
}

std::shared_ptr<internal::Lane> CppCPU::MakeLane(bool is_default) {
  const auto& failure = internal::Engine::Of(*this).pending_failure();
  if (is_default) return std::make_shared<internal::Lane>(failure);
  return std::make_shared<internal::cpu::WorkerLane>(failure);
}

void CppCPU::Prepare(internal::Op&& op, internal::Plan& plan) {
  const auto threads = static_cast<int>(spec().cpu().threads());
  const auto* gemm = std::get_if<internal::Gemm>(&op.value);
  if (gemm != nullptr && spec().cpu().gemm() == DeviceSpec::Cpu::ONEDNN) {
    return internal::cpu::PrepareWithLibrary(*gemm, threads, plan);
  }
  std::visit([&](auto& value) { internal::cpu::Prepare(std::move(value), threads, plan); },
             op.value);
}

}  // namespace cleat
