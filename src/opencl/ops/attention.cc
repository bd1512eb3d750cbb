#include "opencl/ops/attention.h"

#include <algorithm>

#include "device/lowering/attention.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/ops/attention_kernels.h"

namespace cleat::internal::opencl {
namespace {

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

}  // namespace

std::vector<AttentionBlocks> BlocksFor(const Attention& op, const Backend& backend) {
  const bool takes_matrix_units = backend.dispatcher->ClassFor(op).tensor_cores;
  std::vector<AttentionBlocks> all;
  for (const GemmFamily* family : GemmFamilies()) {
    const bool has_units = family->traits.provider == GemmProvider::kTensorCores;
    if (has_units && !takes_matrix_units) continue;
    const std::vector<AttentionBlocks> blocks = family->BlocksForAttention(op, backend.device);
    if (blocks.empty() || (has_units && !backend.dispatcher->Trusts(*family))) continue;
    all.insert(all.begin(), blocks.begin(), blocks.end());
  }
  if (const std::optional<AttentionKernel> fastest = backend.dispatcher->MeasuredFor(op)) {
    const auto found = std::ranges::find(all, *fastest, &AttentionBlocks::kernel);
    if (found != all.end()) std::rotate(all.begin(), found, found + 1);
  }
  return all;
}

std::string TryPrepare(Attention op, const AttentionBlocks& blocks, const Backend& backend,
                       Plan& plan) {
  std::string failure;
  plan.Attempt([&] {
    if (op.mask) op.mask = LowerMask(op.name, *op.mask, plan);
    LowerAttention(op, op.q.dtype, blocks.granule, plan, [&](const Attention& lowered) {
      failure = TryAddKernels(lowered, blocks, backend, plan);
    });
    return failure.empty();
  });
  if (failure.empty()) backend.prepared_attentions |= KindBitOf(op);
  return failure;
}

bool HasPreparedLike(const Attention& op, const Backend& backend) {
  return (backend.prepared_attentions & KindBitOf(op)) != 0;
}

template <>
void Prepare(Attention& op, const Backend& backend, Plan& plan) {
  op = WithSharersAsQueries(op);
  std::string failure = "its work-groups or local memory are too small";
  const std::vector<AttentionBlocks> candidates = BlocksFor(op, backend);
  for (const AttentionBlocks& blocks : candidates) {
    if (blocks.needs_tuning && &blocks != candidates.data()) continue;
    failure = TryPrepare(op, blocks, backend, plan);
    if (failure.empty()) return;
  }
  Fail<Unsupported>("{}: none of its kernels works on {}: {}", op.name, backend.device.name,
                    failure);
}

}  // namespace cleat::internal::opencl
