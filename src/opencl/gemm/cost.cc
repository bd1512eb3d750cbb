#include "opencl/gemm/cost.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "opencl/gemm/family.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kShortestPart = 64;
// The gradient of a convolution's weights may be one tile, summed over millions of pixels. Any
// other Gemm gets only so many parts. A pointwise convolution has no im2col, and is known by its k.
constexpr int kMostUsualParts = 32;
constexpr int64_t kFewestPixels = 1 << 17;
constexpr int64_t kMostGroupsPerUnit = 12;   // That a split may come to.
constexpr double kGapBetweenLaunches = 0.4;  // On the device, as a share of the host's time.

// A guess serves, since a rating is fitted with it.
GemmKernel TileOf(const GemmKernel& kernel) {
  return kernel.is_plain_clblast() ? GemmKernel{.m = 32, .n = 32, .k = 16} : kernel;
}

GemmProblem::Operand OperandOf(const View& view) {
  const auto [transposed, pitch] = LayoutOf(view);
  int64_t starts = view.offset | pitch;
  for (int axis = 0; axis < view.rank() - 2; ++axis) {
    if (view.shape[axis] > 1) starts |= view.strides[axis];
  }
  const int64_t width = view.shape[view.rank() - (transposed ? 2 : 1)];
  starts *= static_cast<int64_t>(SizeOf(view.dtype));
  if (starts % kChunkBytes != 0 || width % 4 != 0) return {transposed, 1};
  return {transposed, starts % kLineBytes != 0 ? kChunkBytes : kLineBytes};
}

}  // namespace

GemmProblem ProblemOf(const Gemm& op, bool tensor_cores) {
  const bool swapped = LayoutOf(op.c).transposed;
  const bool are_halves = SizeOf(op.a.dtype) == 2 && op.sums == DType::kF32;
  const auto size = [](int64_t value) { return std::max<int64_t>(value, 1); };
  GemmProblem problem{
      .type = {are_halves ? DType::kBF16 : op.sums, tensor_cores, op.im2col.has_value()},
      .batches = size(op.batches()),
      .m = size(swapped ? op.n() : op.m()),
      .n = size(swapped ? op.m() : op.n()),
      .k = size(op.k()),
      .a = OperandOf(swapped ? op.b.Transposed() : op.a),
      .b = OperandOf(swapped ? op.a.Transposed() : op.b),
      .sums_rows = op.row_sums && !swapped};
  if (op.im2col) (op.im2col->is_b ? problem.b : problem.a) = {};
  return problem;
}

std::string ToString(GemmClass type) {
  return fmt::format("{} {}", type.operands, type.has_im2col ? "convolutions" : "matmuls");
}

std::string ToString(const GemmProblem& problem) {
  return fmt::format("{}{}{}x{}x{} {}{}", problem.type.has_im2col ? "conv " : "",
                     problem.batches > 1 ? fmt::format("{} of ", problem.batches) : "", problem.m,
                     problem.n, problem.k, problem.a.transposed ? 'T' : 'N',
                     problem.b.transposed ? 'T' : 'N');
}

int64_t TileCount(const GemmProblem& problem, const GemmKernel& kernel) {
  const GemmKernel tile = TileOf(kernel);
  return problem.batches * CeilDiv(problem.m, tile.m) * CeilDiv(problem.n, tile.n);
}

int MostParts(const GemmProblem& problem, const GemmKernel& kernel, int64_t compute_units) {
  if (kernel.family->traits.is_library) return 1;
  const int64_t filling_the_device =
      kMostGroupsPerUnit * compute_units / TileCount(problem, kernel);
  const bool is_over_pixels = problem.type.has_im2col || problem.k >= kFewestPixels;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(problem.k / kShortestPart, filling_the_device), 1,
                          is_over_pixels ? kMostParts : kMostUsualParts));
}

double CostModel::Nanoseconds(const GemmProblem& problem, const Rating& rating, int parts) const {
  const GemmKernel tile = TileOf(rating.kernel);
  const auto element_bytes = static_cast<int64_t>(SizeOf(problem.type.operands));
  double host = overheads.launch_ns;
  double device = rating.start_ns;
  const auto add_launch = [&](int64_t bytes_per_batch) {
    host += overheads.launch_ns;
    device += kGapBetweenLaunches * overheads.launch_ns +
              static_cast<double>(problem.batches * bytes_per_batch) / overheads.bytes_per_ns;
  };

  const GemmFamily& family = *tile.family;
  const OperandNeeds needs = family.NeedsOf(problem);
  const bool widens = family.traits.is_library && element_bytes == 2;
  // The time of a multiply-add, if that of loading this operand decided it.
  const auto pace_for = [&](GemmProblem::Operand operand, bool is_k_major, int64_t size,
                            int64_t alignment) {
    if (widens || operand.alignment < alignment || (needs.k_major && !is_k_major)) {
      add_launch(2 * size * problem.k * element_bytes);
      operand.alignment = kLineBytes;
    }
    const bool is_aligned = operand.alignment >= needs.fast_alignment;
    return (is_k_major || needs.k_major ? rating.k_major_cost : 1) /
           (is_aligned ? rating.rate : rating.unaligned_rate);
  };
  const double pace =
      (tile.m * pace_for(problem.a, !problem.a.transposed, problem.m, needs.alignments[0]) +
       tile.n * pace_for(problem.b, problem.b.transposed, problem.n, needs.alignments[1])) /
      (tile.m + tile.n);
  if (problem.sums_rows && family.traits.is_library) {
    add_launch(problem.m * problem.k * element_bytes);
  }
  if (parts > 1 || widens) {
    add_launch(problem.m * problem.n * 2 * parts * std::max<int64_t>(element_bytes, 4));
  }

  // The busiest compute unit decides, and needs several work-groups to hide its latencies.
  const auto groups = static_cast<double>(CeilDiv(TileCount(problem, tile) * parts, compute_units));
  const double idleness = std::max(1.0, std::sqrt(rating.filling / groups));
  const double depth = static_cast<double>(CeilDiv(problem.k, parts)) + rating.extra_k;
  const auto area = static_cast<double>(family.ComputedArea(tile, problem));
  device += groups * idleness * depth * area * pace;
  // The two overlap. The last term settles the ties among problems that are all launch.
  const double time = std::max(host, device) + 0.01 * std::min(host, device);
  return parts > 1 ? time * overheads.split_allowance : time;
}

int CostModel::BestParts(const GemmProblem& problem, const Rating& rating) const {
  int best = 1;
  double best_time = Nanoseconds(problem, rating, 1);
  for (int parts = MostParts(problem, rating.kernel, compute_units); parts > 1; --parts) {
    const double time = Nanoseconds(problem, rating, parts);
    if (time >= best_time) continue;
    best = parts;
    best_time = time;
  }
  return best;
}

}  // namespace cleat::internal::opencl
