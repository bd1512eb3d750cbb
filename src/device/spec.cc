#include "device/spec.h"

#include "base/field_error.h"
#include "base/text.h"
#include "device/parallel.h"

namespace cleat::internal {
namespace {

// `rule` says what the range is, with an example.
void RequireSize(std::string_view field, const std::string& text, std::string_view rule,
                 uint64_t least = 0, uint64_t most = UINT64_MAX) {
  RequireField(text.find(',') == std::string::npos, field,
               R"("{}" has a comma in its number; use a decimal point, and do not group digits)",
               text.substr(0, 60));
  const std::optional<uint64_t> bytes = ParseBytes(text);
  RequireField(bytes && *bytes >= least && *bytes <= most, field, R"(must be a size{}, got "{}")",
               rule, text.substr(0, 60));
}

}  // namespace

void ResolvePaths(DeviceSpec& spec, const std::filesystem::path& file) {
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  if (!spec.opencl().program_cache().empty())
    spec.mutable_opencl()->set_program_cache((folder / spec.opencl().program_cache()).string());
  if (!spec.opencl().ratings().empty())
    spec.mutable_opencl()->set_ratings((folder / spec.opencl().ratings()).string());
  if (!spec.opencl().tuning_table().empty())
    spec.mutable_opencl()->set_tuning_table((folder / spec.opencl().tuning_table()).string());
}

void ValidateSpec(const DeviceSpec& spec) {
  RequireKnownVersion("version", spec.version(), kSpecVersion);
  RequireField(spec.backend_case() != DeviceSpec::BACKEND_NOT_SET, "",
               "the spec names no device: add `cpu {{}}` or `opencl {{}}`");
  if (spec.has_memory_limit()) {
    RequireSize("memory_limit", spec.memory_limit(), R"( above zero, such as "8 GiB" or "1.5 GB")",
                1);
  }
  if (spec.cpu().has_threads()) {
    RequireField(spec.cpu().threads() >= 1 && spec.cpu().threads() <= kMostThreads, "cpu.threads",
                 "must be from 1 to {}, got {}", kMostThreads, spec.cpu().threads());
  }
  constexpr std::string_view kAnySize = R"(, such as "1 GiB" or "0")";
  if (spec.cpu().has_packed_weights()) {
    RequireSize("cpu.packed_weights", spec.cpu().packed_weights(), kAnySize);
  }
  RequireField(DeviceSpec::Cpu::Gemm_IsValid(spec.cpu().gemm()), "cpu.gemm", "has no value {}",
               static_cast<int>(spec.cpu().gemm()));
  RequireField(DeviceSpec::Deferral_IsValid(spec.deferral()), "deferral", "has no value {}",
               static_cast<int>(spec.deferral()));
  const DeviceSpec::Opencl& opencl = spec.opencl();
  if (opencl.has_transfer_workers()) {
    RequireField(opencl.transfer_workers() >= 1 && opencl.transfer_workers() <= 64,
                 "opencl.transfer_workers", "must be from 1 to 64, got {}",
                 opencl.transfer_workers());
  }
  if (opencl.has_transfer_chunk()) {
    RequireSize("opencl.transfer_chunk", opencl.transfer_chunk(), R"( from "4 KiB" to "64 MiB")",
                4 << 10, 64 << 20);
  }
  if (opencl.has_program_cache_limit()) {
    RequireSize("opencl.program_cache_limit", opencl.program_cache_limit(), kAnySize);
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
