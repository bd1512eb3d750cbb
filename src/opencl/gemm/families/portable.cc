// cl/gemm/portable.cl and cl/ops/attention_portable.cl: for any GPU, through local memory.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kChunk = 4;  // The elements that a work-item fetches at a time.

constexpr int64_t kTeamItems = 8;  // That share some rows of an attention.
constexpr int64_t kUsualAttentionItems = 128;

class Portable final : public TiledFamily {
 public:
  constexpr Portable()
      : TiledFamily({.name = "portable",
                     .launch_name = "gemm/portable.cl",
                     .table_name = "PORTABLE",
                     .provider = GemmProvider::kPortable}) {}

  bool KeepsRules(const GemmKernel& kernel, DType /*operands*/) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    if (stages != 2 || !HasWholeBlocks(kernel)) return false;
    const int items_n = n / each_n;
    const int fetched_together = kChunk * ItemsOf(kernel);
    return Divides(4, width) && Divides(width, 16) && Divides(width, each_n) &&
           Divides(4, each_m) && Divides(8, k) && m / each_m <= 2 * k &&
           (items_n < 8 || items_n % 8 == 0) && Divides(fetched_together, m * k) &&
           Divides(fetched_together, n * k);
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    return ItemsOf(kernel) <= device.largest_group &&
           WidenedSliceBytes(kernel, operands) <= device.local_memory_bytes;
  }

  Ladders Candidates() const override {
    return {.m = {16, 32, 64, 128, 256},
            .n = {16, 32, 64, 128, 256},
            .k = {8, 16, 32},
            .each_m = {4, 8, 16},
            .each_n = {4, 8, 16},
            .vector_width = {4, 8, 16},
            .stages = {2}};
  }

  GemmKernel Seed(DType operands, const PhysicalDevice& device) const override {
    return SeedWithoutMatrixUnits(*this, operands, device);
  }

  int RunFor(DType /*operands*/, int64_t starts, int64_t width) const override {
    return (starts | width) % kChunk == 0 ? kChunk : 1;
  }

  int WidestIm2colRun(const GemmKernel& /*kernel*/, DType /*operands*/) const override {
    return kChunk;
  }

  void AppendSource(ProgramSource& source, const GemmKernel& /*kernel*/, const Gemm& /*lowered*/,
                    const PhysicalDevice& /*device*/) const override {
    source.Include({"gemm/tiled.cl", "gemm/fetch.cl", "gemm/portable.cl"});
  }

  std::vector<AttentionBlocks> BlocksForAttention(const Attention& op,
                                                  const PhysicalDevice& device) const override {
    std::vector<AttentionBlocks> all;
    const auto add = [&](int64_t items, int64_t team_rows, int64_t tile_rows, bool needs_tuning) {
      const AttentionKernel kernel{this, items, items / kTeamItems * team_rows, tile_rows};
      const int64_t local_fours =
          kernel.own_rows * (tile_rows / 4 + 2) + tile_rows * (kTeamItems + 1);
      if (local_fours * 4 * static_cast<int64_t>(SizeOf(op.arithmetic())) >
          device.local_memory_bytes)
        return;
      if (std::ranges::count(all, kernel, &AttentionBlocks::kernel) > 0) return;
      all.push_back({.name = "ops/attention_portable.cl",
                     .kernel = kernel,
                     .head = RoundUp(op.size(), kHeadGranule),
                     .granule = kChunk,
                     .needs_tuning = needs_tuning,
                     .include = [](ProgramSource& source, const Attention& /*op*/) {
                       source.Include({"ops/attention_in_step.cl", "ops/attention_portable.cl"});
                     }});
    };
    // With four rows these would spill registers: small work-groups, whose work-items each fetch
    // more of a tile, and the backward pass in AMD's waves of 64.
    const bool is_crowded = device.has_few_registers() || HasFewQueries(op) ||
                            (op.gradient && device.subgroup_sizes == std::vector{64});
    const int64_t team_rows = is_crowded ? 2 : 4;
    const int64_t tile_rows =
        op.arithmetic() == DType::kF64 ? 32 : 64;  // For 32 KB of local memory.
    // Rows that a work-group does not have cost as much as those that it has.
    const int64_t most_items =
        HasFewQueries(op) ? kFewQueries / team_rows * kTeamItems : kUsualAttentionItems;
    const auto largest = static_cast<int64_t>(std::bit_floor<uint64_t>(device.largest_group));
    for (int64_t items = std::min(most_items, largest); items >= kTeamItems; items /= 2)
      add(items, team_rows, tile_rows, /*needs_tuning=*/false);
    for (const int64_t items : {128, 256, 64}) {
      for (const int64_t rows : {4, 2}) {
        for (const int64_t streamed : {64, 32}) {
          if (items <= largest) add(items, rows, streamed, /*needs_tuning=*/true);
        }
      }
    }
    return all;
  }
};

constexpr Portable kPortable;

}  // namespace

const GemmFamily& PortableFamily() { return kPortable; }

}  // namespace cleat::internal::opencl
