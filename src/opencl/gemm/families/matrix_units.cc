#include "opencl/gemm/families/matrix_units.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kFetchedTogether = 4;  // Elements.
constexpr int kLargestUnit = 16;     // On either side, and in terms.

int64_t SliceBytes(const GemmKernel& kernel) {
  constexpr int64_t kPadding = 8;
  return kernel.stages * (kernel.m + kernel.n) * (kernel.k + kPadding) * int64_t{sizeof(uint16_t)};
}

}  // namespace

std::string_view MatrixUnitFamily::WhyNotOn(const PhysicalDevice& device, DType operands) const {
  const std::string_view reason = WhyNoUnit(device, operands);
  return !reason.empty() || SizeOf(operands) == 2 ? reason
                                                  : "we use its matrix units only for f16 and bf16";
}

bool MatrixUnitFamily::KeepsRules(const GemmKernel& kernel, DType operands) const {
  const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
  if (SizeOf(operands) != 2 || stages != 2 || width != 0 || !Divides(each_m, m) ||
      !Divides(each_n, n))
    return false;
  return Divides(kLargestUnit, each_m) && Divides(kLargestUnit, each_n) && Divides(kLargestUnit, k);
}

bool MatrixUnitFamily::HasRoom(const GemmKernel& kernel, DType /*operands*/,
                               const PhysicalDevice& device) const {
  const Unit unit = UnitOn(device);
  const int64_t patch_bytes =
      kernel.m / kernel.each_m * unit.rows * kernel.n * int64_t{sizeof(float)};
  return ItemsOf(kernel, unit.subgroup_size) <= std::min(device.largest_group, kMaxGroupSize) &&
         kernel.each_m * kernel.each_n <= unit.most_sums * unit.subgroup_size &&
         patch_bytes <= SliceBytes(kernel) && SliceBytes(kernel) <= device.local_memory_bytes;
}

Ladders MatrixUnitFamily::Candidates() const {
  return {.m = {32, 64, 128, 256},
          .n = {32, 64, 128, 256},
          .k = {16, 32, 64},
          .each_m = {16, 32, 64},
          .each_n = {16, 32, 64},
          .stages = {2}};
}

GemmKernel MatrixUnitFamily::Seed(DType /*operands*/, const PhysicalDevice& /*device*/) const {
  return {.family = this, .m = 64, .n = 64, .k = 32, .each_m = 32, .each_n = 32, .stages = 2};
}

int MatrixUnitFamily::RunFor(DType /*operands*/, int64_t starts, int64_t width) const {
  return (starts | width) % kFetchedTogether == 0 ? kFetchedTogether : 1;
}

int MatrixUnitFamily::WidestIm2colRun(const GemmKernel& /*kernel*/, DType /*operands*/) const {
  return kFetchedTogether;
}

void MatrixUnitFamily::IncludeUnit(ProgramSource& source, DType operands,
                                   const PhysicalDevice& device) const {
  source.Define("SUBGROUP", UnitOn(device).subgroup_size);
  source.Define("IS_F16", operands == DType::kF16);
  AppendUnit(source, device);
  source.Include({"gemm/pairs.cl"});
}

void MatrixUnitFamily::AppendSource(ProgramSource& source, const GemmKernel& /*kernel*/,
                                    const Gemm& lowered, const PhysicalDevice& device) const {
  IncludeUnit(source, lowered.a.dtype, device);
  source.Include({"gemm/tiled.cl", "gemm/fetch.cl", "gemm/matrix_units.cl"});
}

std::vector<AttentionBlocks> MatrixUnitFamily::BlocksForAttention(
    const Attention& op, const PhysicalDevice& device) const {
  if (!WhyNoUnit(device, op.q.dtype).empty()) return {};
  const Unit unit = UnitOn(device);
  const int64_t head = RoundUp(op.size(), kHeadGranule);
  const int64_t team_items = kHeadGranule / unit.columns * unit.subgroup_size;
  const int64_t lanes = team_items / unit.rows;  // That share a row.
  const int64_t usual_tile = unit.most_sums > 64 ? 64 : 32;
  // Backward, a lane has two sets of scores, and about as much again goes on their addresses.
  const auto fits = [&](int64_t rows, int64_t tile_rows, int64_t sets_of_sums) {
    return rows * (4 * tile_rows + sets_of_sums * head) / lanes <= unit.most_sums;
  };
  std::vector<AttentionBlocks> all;
  const auto add = [&](int64_t items, int64_t rows, int64_t tile_rows) {
    const AttentionKernel kernel{this, items, items / lanes * rows, tile_rows};
    if (!all.empty() && all[0].kernel == kernel) return;
    all.push_back({.name = "attention, matrix units",
                   .kernel = kernel,
                   .head = head,
                   .granule = kFetchedTogether,
                   .sums_both = fits(rows, tile_rows, 2),
                   .needs_tuning = !all.empty(),
                   .include = [this, &device](ProgramSource& source, const Attention& lowered) {
                     IncludeUnit(source, lowered.q.dtype, device);
                     source.Include({"ops/attention_in_step.cl", "ops/attention_matrix_units.cl"});
                   }});
  };
  if (HasFewQueries(op)) {
    add(team_items * kFewQueries / unit.rows, 1, usual_tile);
    return all;
  }
  add(kMaxGroupSize, fits(2, usual_tile, 1) ? 2 : 1, usual_tile);
  for (const int64_t items : {kMaxGroupSize, kMaxGroupSize / 2}) {
    for (const int64_t rows : {2, 1}) {
      for (const int64_t tile_rows : {64, 32}) add(items, rows, tile_rows);
    }
  }
  return all;
}

}  // namespace cleat::internal::opencl
