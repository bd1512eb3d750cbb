// Chooses the building blocks for an attention.
#include "device/lowering/attention.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/ops/attention_kernels.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/ops/attention_portable.cl, where a team of work-items shares some rows.
constexpr int64_t kMostItems = 128;
constexpr int64_t kTeamItems = 8;
constexpr int64_t kMostTileRows = 64;

// Intel's GPUs give a work-item half the registers of others.
int64_t TeamRows(const PhysicalDevice& device) { return device.vendor == Vendor::kIntel ? 2 : 4; }

AttentionBlocks PortableBlocks(const Attention& op, int64_t items, const PhysicalDevice& device) {
  return {.name = "ops/attention_portable.cl",
          .items = items,
          .head = RoundUp(op.size(), kHeadGranule),
          .own_rows = items / kTeamItems * TeamRows(device),
          // As many as 32 KB of local memory hold.
          .tile_rows = op.arithmetic() == DType::kF64 ? kMostTileRows / 2 : kMostTileRows,
          .granule = 4,
          .include = [](ProgramSource& source, const Attention& /*op*/) {
            source.Include({"ops/attention_in_step.cl", "ops/attention_portable.cl"});
          }};
}

// The kernels take a mask whose keys are adjacent, and whose rows are not too far apart.
View LowerMask(std::string_view name, const View& mask, Plan& plan) {
  if ((mask.strides[3] == 1 || mask.shape[3] == 1) && mask.strides[2] <= UINT32_MAX) return mask;
  const View distinct = mask.WithoutRepeats(/*kept_axis=*/3);
  const View copy = plan.Scratch(mask.dtype, distinct.shape);
  plan.Add({ConversionMap(name, copy, distinct)});
  return copy.BroadcastTo(name, mask.shape);
}

uint64_t KindBitOf(const Attention& op) {
  const int64_t precision = op.arithmetic() == DType::kF64 ? 2 : SizeOf(op.q.dtype) > 2 ? 1 : 0;
  const int64_t heads =
      precision * (Attention::kLargestHead / kHeadGranule) + (op.size() - 1) / kHeadGranule;
  return uint64_t{1} << (2 * heads + (op.gradient ? 1 : 0));
}

// Gives the reason if it adds nothing.
std::string TryPrepare(const Attention& op, const AttentionBlocks& blocks, const Backend& backend,
                       Plan& plan) {
  std::string failure;
  plan.Attempt([&] {
    LowerAttention(op, op.q.dtype, blocks.granule, plan, [&](const Attention& lowered) {
      failure = TryAddKernels(lowered, blocks, backend, plan);
    });
    return failure.empty();
  });
  if (failure.empty()) backend.prepared_attentions |= KindBitOf(op);
  return failure;
}

}  // namespace

bool HasPreparedLike(const Attention& op, const Backend& backend) {
  return (backend.prepared_attentions & KindBitOf(op)) != 0;
}

template <>
void Prepare(Attention& op, const Backend& backend, Plan& plan) {
  op = WithSharersAsQueries(op);
  if (op.mask) op.mask = LowerMask(op.name, *op.mask, plan);
  const bool is_half = SizeOf(op.q.dtype) == 2 && op.arithmetic() == DType::kF32;
  const std::span families = GemmFamilies();
  for (auto family = families.rbegin(); is_half && family != families.rend(); ++family) {
    const std::optional<AttentionBlocks> blocks = (*family)->BlocksForAttention(op, backend.device);
    if (!blocks || !backend.dispatcher->Trusts(**family)) continue;
    if (TryPrepare(op, *blocks, backend, plan).empty()) return;
  }
  // Rows that a work-group does not have cost as much as those that it has.
  const int64_t most_items =
      HasFewQueries(op) ? kFewQueries / TeamRows(backend.device) * kTeamItems : kMostItems;
  std::string failure = fmt::format("they need work-groups of {}", kTeamItems);
  for (int64_t items = std::bit_floor<uint64_t>(std::min(most_items, backend.device.largest_group));
       items >= kTeamItems; items /= 2) {
    failure = TryPrepare(op, PortableBlocks(op, items, backend.device), backend, plan);
    if (failure.empty()) return;
  }
  Fail<Unsupported>("{}: none of its kernels works on {}: {}", op.name, backend.device.name,
                    failure);
}

}  // namespace cleat::internal::opencl
