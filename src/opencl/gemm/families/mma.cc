// cl/nvidia/gemm_mma.cl: mma.sync, from Ampere on, for operands of any alignment.
#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/nvidia.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kMostPaddingBytes = 32;  // Of a line in local memory.

bool IsForDataCentres(const PhysicalDevice& device) {
  return device.nvidia_capability == kAmpere || device.nvidia_capability == kHopper;
}

class Mma final : public NvidiaFamily {
 public:
  constexpr Mma()
      : NvidiaFamily({.name = "mma.sync",
                      .launch_name = "tensor cores, mma.sync",
                      .table_name = "MMA",
                      .provider = GemmProvider::kTensorCores}) {}

  std::string_view WhyNotOn(const PhysicalDevice& device, DType operands) const override {
    if (device.nvidia_capability < kAmpere) {
      return "mma.sync needs an NVIDIA GPU of compute capability 8.0 or later";
    }
    return operands == DType::kF64 && !IsForDataCentres(device)
               ? "mma.sync needs compute capability 8.0 or 9.0 for f64"
               : "";
  }

  bool KeepsRules(const GemmKernel& kernel, DType operands) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    if (!HasWholeBlocks(kernel, kWarpSize)) return false;
    if (!Divides(16, each_m) || !Divides(16, each_n) || !Divides(each_n, 64)) return false;
    const auto element_bytes = static_cast<int>(SizeOf(operands));
    const int patch_bytes = m / each_m * 16 * n * std::max(element_bytes, 4);
    if (patch_bytes > stages * (m + n) * k * element_bytes) return false;
    const int copied_together = ItemsOf(kernel, kWarpSize) * 16 / element_bytes;
    return Divides(element_bytes == 2 ? 16 : 8, k) && Divides(copied_together, m * k) &&
           Divides(copied_together, n * k) && width == 0 && stages >= 2;
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    const auto slice_bytes = [&](int64_t side) {
      return side * kernel.k * static_cast<int64_t>(SizeOf(operands)) +
             kMostPaddingBytes * std::max<int64_t>(side, kernel.k);
    };
    // The driver allows a kernel far more local memory than it reports.
    const int64_t limit = IsForDataCentres(device) ? 163 << 10 : 99 << 10;
    return ItemsOf(kernel, kWarpSize) <= device.largest_group &&
           kernel.stages * (slice_bytes(kernel.m) + slice_bytes(kernel.n)) <= limit;
  }

  OperandNeeds NeedsOf(const GemmProblem& problem) const override {
    // A copy for alignment pays where each element is used many times over.
    const bool is_large =
        std::min(problem.m, problem.n) >= 256 && problem.multiply_adds() >= 0x1p30;
    const int64_t alignment = is_large ? kChunkBytes : 1;
    return {.alignments = {alignment, alignment}};
  }

  Ladders Candidates() const override {
    return {.m = {16, 32, 64, 128, 256},
            .n = {16, 32, 64, 128, 256},
            .k = {16, 32, 64, 128},
            .each_m = {16, 32, 64},
            .each_n = {16, 32, 64},
            .stages = {3, 4}};
  }

  GemmKernel Seed(DType /*operands*/, const PhysicalDevice& /*device*/) const override {
    return {.family = this, .m = 64, .n = 64, .k = 32, .each_m = 32, .each_n = 32, .stages = 4};
  }

  int RunFor(DType operands, int64_t starts, int64_t /*width*/) const override {
    const auto chunk = static_cast<int>(kChunkBytes / SizeOf(operands));
    if (starts % chunk == 0) return chunk;
    return SizeOf(operands) == 2 && starts % 2 == 0 ? 2 : 1;
  }

  void AppendSource(ProgramSource& source, const GemmKernel& kernel, const Gemm& lowered,
                    const PhysicalDevice& device) const override {
    IncludeWarps(source, lowered.a.dtype);
    source.Define("PATCH_COLUMNS", kernel.each_n);
    source.Define("IS_HOPPER", device.nvidia_capability >= kHopper);
    source.Include({"gemm/tiled.cl", "nvidia/mma.cl", "nvidia/patches.cl"});
    if (lowered.im2col) source.Include({"nvidia/im2col_async.cl"});
    source.Include({"nvidia/gemm_mma.cl"});
  }

  std::vector<AttentionBlocks> BlocksForAttention(const Attention& op,
                                                  const PhysicalDevice& /*device*/) const override {
    const auto include = [](ProgramSource& source, const Attention& lowered) {
      IncludeWarps(source, lowered.q.dtype);
      source.Include({"nvidia/mma.cl", "nvidia/attention_fragments.cl", "nvidia/attention_mma.cl"});
    };
    return {{.name = "attention, mma.sync",
             .kernel = {.family = this,
                        .items = int64_t{4} * kWarpSize,
                        .own_rows = HasFewQueries(op) ? kFewQueries : 64,
                        .tile_rows = 64},
             .head = RoundUp(op.size(), kHeadGranule),
             .granule = kChunkBytes / 2,
             .include = include}};
  }
};

constexpr Mma kMma;

}  // namespace

const GemmFamily& MmaFamily() { return kMma; }

}  // namespace cleat::internal::opencl
