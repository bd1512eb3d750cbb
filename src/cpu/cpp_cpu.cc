#include "cleat/cpp_cpu.h"

#include "base/os.h"
#include "base/text.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/kernel.h"
#include "cpu/onednn.h"
#include "cpu/ops.h"
#include "cpu/ops/conv.h"
#include "cpu/worker_lane.h"
#include "device/engine.h"
#include "device/lowering/gemm.h"
#include "device/parallel.h"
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
  const uint64_t memory = internal::os::UsableMemory();
  internal::DeviceSetup setup{.spec = spec, .memory_bytes = memory, .largest_block = memory};
  if (!spec.cpu().has_threads()) setup.spec.mutable_cpu()->set_threads(internal::DefaultThreads());
  setup.spec.mutable_cpu()->set_gemm(spec.cpu().gemm());
  internal::Require<Unsupported>(
      spec.cpu().gemm() != DeviceSpec::Cpu::HIGHWAY || internal::cpu::HasGemmKernel(),
      "The spec asks for HIGHWAY matmuls, but they need an x86 processor with AVX2");
  if (!spec.cpu().has_packed_weights()) {
    setup.spec.mutable_cpu()->set_packed_weights(spec.has_memory_limit() ? "0" : "1 GiB");
  }
  return setup;
}

void PrepareGemm(const internal::Gemm& op, const DeviceSpec::Cpu& spec, size_t packed_limit,
                 internal::Plan& plan) {
  namespace cpu = internal::cpu;
  if (TryInHalves(op, plan)) return;
  const auto threads = static_cast<int>(spec.threads());
  if (spec.gemm() != DeviceSpec::Cpu::HIGHWAY && cpu::TryNativeBf16(op, threads, plan)) return;
  if (spec.gemm() == DeviceSpec::Cpu::ONEDNN || !cpu::HasGemmKernel()) {
    return cpu::PrepareWithLibrary(op, threads, plan);
  }
  cpu::PrepareWithHighway(op, threads, packed_limit, plan);
}

}  // namespace

CppCPU::CppCPU() : CppCPU(DefaultSpec()) {}
CppCPU::CppCPU(const DeviceSpec& spec)
    : Device(SetupFor(spec)),
      packed_limit_(*internal::ParseBytes(this->spec().cpu().packed_weights())) {}

CppCPU::~CppCPU() { internal::Engine::Of(*this).CloseQueue(); }

DeviceInfo CppCPU::info() const {
  DeviceInfo info;
  info.name = internal::os::ProcessorName();
  info.type = "CPU";
  info.driver =
      fmt::format("{}, {} threads", internal::cpu::OneDnnVersion(), spec().cpu().threads());
  info.spec = "cpu";
  info.memory_bytes = internal::os::UsableMemory();
  info.max_buffer_bytes = info.memory_bytes;
  info.compute_units = spec().cpu().threads();
  info.precisions = {"f64", "f32", "f16", "bf16"};
  if (internal::cpu::HasGemmKernel()) info.gemm_providers.emplace_back("HIGHWAY");
  info.gemm_providers.emplace_back("ONEDNN");
  if (internal::cpu::HasNativeBf16()) info.notes.emplace_back("multiplies bf16 natively");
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
  std::visit(
      [&]<typename Kind>(Kind& value) {
        if constexpr (std::is_same_v<Kind, internal::Gemm>) {
          PrepareGemm(value, spec().cpu(), packed_limit_, plan);
        } else if constexpr (std::is_same_v<Kind, internal::Conv>) {
          internal::cpu::PrepareConv(value, spec().cpu(), plan);
        } else if constexpr (std::is_same_v<Kind, internal::GemmBatch> ||
                             std::is_same_v<Kind, internal::MapBundle>) {
          internal::Fail<Unsupported>("{}: ops share no launch on the CPU", value.name);
        } else {
          internal::cpu::Prepare(value, threads, plan);
        }
      },
      op.value);
}

}  // namespace cleat
