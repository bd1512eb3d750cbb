// cl/nvidia/gemm_wgmma.cl: wgmma and TMA, on Hopper.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/nvidia.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kBoxSide = 64;
constexpr int kWarpgroupSize = 4 * kWarpSize;
constexpr int64_t kMostLocalBytes = 227 << 10;  // Far more than the driver reports.

// An operand [batches, m or n, k] as a tensor map describes it. It must be that way round, as the
// kernel sees it, because a single row or column fits either layout.
View AsStored(const View& operand) {
  const auto [transposed, pitch] = LayoutOf(operand);
  const int64_t rows = operand.shape[transposed ? 2 : 1];
  const int64_t columns = operand.shape[transposed ? 1 : 2];
  const bool has_batches = operand.shape[0] > 1 && operand.strides[0] != 0;
  // Only that of a single row can need rounding.
  const int64_t step = RoundUp(pitch, kChunkBytes / static_cast<int64_t>(SizeOf(operand.dtype)));
  View stored = operand;
  stored.shape = {has_batches ? operand.shape[0] : 1, 1, rows, columns};
  stored.strides = {has_batches ? operand.strides[0] : step * rows, step * rows, step, 1};
  return stored;
}

std::array<View, 2> StoredOperands(const Gemm& lowered) {
  return {AsStored(lowered.a), AsStored(lowered.b.Transposed())};
}

void IncludeWgmma(ProgramSource& source, DType operands, const std::set<int64_t>& widths) {
  for (const int64_t n : widths) {
    std::vector<std::string> names;
    std::vector<std::string> sums;
    for (int64_t i = 0; i < n / 2; ++i) {
      names.push_back(fmt::format("%{}", i));
      sums.push_back(fmt::format("use(sums[{}])", i));
    }
    source.Define(fmt::format("NAMES_{}", n), fmt::format("\"{}\"", fmt::join(names, ", ")));
    source.Define(fmt::format("SUMS_{}(use, sums)", n), fmt::to_string(fmt::join(sums, ", ")));
  }
  IncludeHopper(source, operands);
  source.Include({"nvidia/wgmma.cl"});
}

class Wgmma final : public NvidiaFamily {
 public:
  constexpr Wgmma()
      : NvidiaFamily({.name = "wgmma",
                      .launch_name = "tensor cores, wgmma",
                      .table_name = "WGMMA",
                      .provider = GemmProvider::kTensorCores}) {}

  std::string_view WhyNotOn(const PhysicalDevice& device, DType operands) const override {
    if (operands == DType::kF64) return "wgmma has no f64";
    return device.nvidia_capability == kHopper ? "" : "wgmma needs compute capability 9.0";
  }

  bool TakesIm2col(DType operands) const override { return SizeOf(operands) == 2; }

  bool KeepsRules(const GemmKernel& kernel, DType operands) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    const auto element_bytes = static_cast<int>(SizeOf(operands));
    return element_bytes <= 4 && Divides(kBoxSide, m) && m <= 128 && Divides(16, n) && n <= 256 &&
           k * element_bytes == 128 && each_m == 0 && each_n == 0 && width == 0 && stages >= 2;
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    const int slices = kernel.stages * (kernel.m + static_cast<int>(RoundUp(kernel.n, kBoxSide))) *
                       kernel.k * static_cast<int>(SizeOf(operands));
    const int patches = kernel.m * kBoxSide * static_cast<int>(sizeof(float));
    constexpr int kOnesAndBarriers = 2048;
    return kernel.m / 16 * kWarpSize + kWarpSize <= device.largest_group &&
           slices + patches + kOnesAndBarriers <= kMostLocalBytes;
  }

  // TMA is only half as fast across lines, and wgmma transposes nothing but halves.
  OperandNeeds NeedsOf(const GemmProblem& problem) const override {
    // A copy pays only for an operand whose elements are each used many times over.
    constexpr int64_t kSectorBytes = 32;  // Rows that start on one lose a quarter as much.
    const auto alignment_for = [&](int64_t uses) -> int64_t {
      if (uses < 2048 || problem.multiply_adds() < 0x1p32) return kChunkBytes;
      return uses < 8192 ? kSectorBytes : kLineBytes;
    };
    return {.alignments = {alignment_for(problem.n), alignment_for(problem.m)},
            .k_major = SizeOf(problem.type.operands) > 2,
            .fast_alignment = kLineBytes};
  }

  Ladders Candidates() const override {
    return {.m = {64, 128}, .n = {64, 128, 160, 192, 256}, .k = {32, 64}, .stages = {4, 6}};
  }

  GemmKernel Seed(DType /*operands*/, const PhysicalDevice& /*device*/) const override {
    return {.family = this, .m = 128, .n = 256, .k = 64, .stages = 4};
  }

  void AppendSource(ProgramSource& source, const GemmKernel& kernel, const Gemm& lowered,
                    const PhysicalDevice& /*device*/) const override {
    source.Define("BAND_TILES", 16);
    source.Define("PATCH_COLUMNS", kBoxSide);
    source.Define("REST_OF_N", kernel.n - 128);
    IncludeWgmma(source, lowered.a.dtype, {8, 128, kernel.n, std::max(kernel.n - 128, 8)});
    source.Include({"gemm/tiled.cl", "nvidia/patches.cl"});
    if (lowered.im2col) source.Include({"nvidia/im2col_async.cl"});
    source.Include({"nvidia/trays.cl", "nvidia/gemm_wgmma.cl"});
  }

  // That needs a next tile to hide under. The widest has room for its trays only at the price of a
  // stage, which long sums need more.
  bool RoundsEarly(const GemmKernel& kernel, const Gemm& lowered,
                   const PhysicalDevice& device) const override {
    constexpr int64_t kLongestSumForThreeStages = 1536;
    const int64_t tiles =
        lowered.batches() * CeilDiv(lowered.m(), kernel.m) * CeilDiv(lowered.n(), kernel.n);
    return tiles > device.compute_units &&
           (kernel.m * kernel.n <= 128 * 192 || lowered.k() <= kLongestSumForThreeStages);
  }

  // Each work-group loops over tiles. It may pass the call's group_size(), which stops at 256:
  // NVIDIA's compiler fits the registers to the size that the kernel asks for.
  Range RangeOf(const Launch& launch, const PhysicalDevice& device) const override {
    const int consumers = launch.kernel.m / 16 * kWarpSize;
    const int producers = launch.lowered.im2col ? kWarpgroupSize : kWarpSize;
    return {std::min(launch.tiles, device.compute_units),
            consumers + (launch.rounds_early ? 2 * kWarpgroupSize : producers)};
  }

  void AddLaunch(KernelCall&& call, const Gemm& lowered, const Backend& backend,
                 Plan& plan) const override {
    AddWithTensorMaps(std::move(call), StoredOperands(lowered), traits.launch_name, backend, plan);
  }

  void LaunchForCheck(KernelCall call, const Gemm& known, const Backend& backend) const override {
    RunWithTensorMapsOnServiceQueue(std::move(call), StoredOperands(known), backend);
  }

  // The registers decide the sizes: a mask takes as many as the scores, and backward there are two
  // sets of those.
  std::vector<AttentionBlocks> BlocksForAttention(const Attention& op,
                                                  const PhysicalDevice& /*device*/) const override {
    // It would leave most of a share empty.
    if (op.size() <= kBoxSide / 2 || op.queries() <= kBoxSide) return {};
    const int64_t head = RoundUp(op.size(), kBoxSide);
    const int64_t consumers = op.gradient && head > 128 ? 1 : 2;
    const bool is_light = !op.mask && !op.dropout && head <= 128;
    return {{.name = "attention, wgmma",
             .kernel = {.family = this,
                        .items = (consumers + 1) * kWarpgroupSize,
                        .own_rows = consumers * kBoxSide,
                        .tile_rows = is_light && !op.gradient ? 2 * kBoxSide : kBoxSide},
             .head = head,
             .granule = kChunkBytes / 2,
             .sums_both = is_light || head <= kBoxSide,
             .is_fed_by_tma = true,
             .include = [](ProgramSource& source, const Attention& lowered) {
               IncludeWgmma(source, lowered.q.dtype, {64, 128, RoundUp(lowered.size(), kBoxSide)});
               source.Include({"nvidia/attention_fragments.cl", "nvidia/attention_feed.cl",
                               "nvidia/attention_wgmma.cl"});
             }}};
  }
};

constexpr Wgmma kWgmma;

}  // namespace

const GemmFamily& WgmmaFamily() { return kWgmma; }

}  // namespace cleat::internal::opencl
