#include "device/spec.h"

#include "base/field_error.h"
#include "base/text.h"

namespace cleat::internal {

void ValidateSpec(const DeviceSpec& spec) {
  constexpr unsigned kMaxThreads = 1024;
  RequireKnownVersion("version", spec.version(), kSpecVersion);
  RequireField(spec.backend_case() != DeviceSpec::BACKEND_NOT_SET, "",
               "the spec names no device: add `cpu {{}}` or `opencl {{}}`");
  if (spec.has_memory_limit()) {
    RequireField(ParseBytes(spec.memory_limit()).value_or(0) > 0, "memory_limit",
                 R"(must be a size above zero, such as "8 GiB" or "1.5 GB", got "{}")",
                 spec.memory_limit());
  }
  if (spec.cpu().has_threads()) {
    RequireField(spec.cpu().threads() >= 1 && spec.cpu().threads() <= kMaxThreads, "cpu.threads",
                 "must be from 1 to {}, got {}", kMaxThreads, spec.cpu().threads());
  }
  RequireField(
      !spec.cpu().has_packed_weights() || ParseBytes(spec.cpu().packed_weights()).has_value(),
      "cpu.packed_weights", R"(must be a size, such as "1 GiB" or "0", got "{}")",
      spec.cpu().packed_weights());
  RequireField(DeviceSpec::Cpu::Gemm_IsValid(spec.cpu().gemm()), "cpu.gemm", "has no value {}",
               static_cast<int>(spec.cpu().gemm()));
  const DeviceSpec::Opencl& opencl = spec.opencl();
  if (opencl.has_transfer_workers()) {
    RequireField(opencl.transfer_workers() >= 1 && opencl.transfer_workers() <= 64,
                 "opencl.transfer_workers", "must be from 1 to 64, got {}",
                 opencl.transfer_workers());
  }
  if (opencl.has_transfer_chunk()) {
    const uint64_t bytes = ParseBytes(opencl.transfer_chunk()).value_or(0);
    RequireField(bytes >= 4 << 10 && bytes <= 64 << 20, "opencl.transfer_chunk",
                 R"(must be a size from "4 KiB" to "64 MiB", got "{}")", opencl.transfer_chunk());
  }
  RequireField(DeviceSpec::Opencl::Type_IsValid(opencl.type()), "opencl.type", "has no value {}",
               static_cast<int>(opencl.type()));
  RequireField(DeviceSpec::Opencl::Gemm_IsValid(opencl.gemm()), "opencl.gemm", "has no value {}",
               static_cast<int>(opencl.gemm()));
  RequireField(opencl.gemm() != DeviceSpec::Opencl::TENSOR_CORES || !opencl.has_tensor_cores() ||
                   opencl.tensor_cores(),
               "opencl.gemm", "TENSOR_CORES contradicts `tensor_cores: false`");
}

}  // namespace cleat::internal
