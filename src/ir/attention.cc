#include <algorithm>

#include "ir/op.h"

namespace cleat::internal {

int64_t Attention::multiply_adds() const {
  int64_t scores = 0;
  for (int64_t i = 0; i < queries(); ++i)
    scores += std::clamp<int64_t>(i + causal_offset + 1, 0, keys());
  return batch() * heads() * scores * size() * (gradient ? 5 : 2);
}

void Visit(Attention& op, const ViewVisitor& visit) {
  for (View* view : {&op.q, &op.k, &op.v}) visit(*view, Access::kRead);
  if (op.mask) visit(*op.mask, Access::kRead);
  for (View* view : {&op.y, &op.log_sums})
    visit(*view, op.gradient ? Access::kRead : Access::kWrite);
  if (!op.gradient) return;
  auto& [dy, dq, dk, dv] = *op.gradient;
  visit(dy, Access::kRead);
  for (View* view : {&dq, &dk, &dv}) visit(*view, Access::kWrite);
}

void ValidateRules(const Attention& op) {
  constexpr int64_t kMost = 1 << 30;
  Require<Unsupported>(op.size() <= Attention::kLargestHead,
                       "{}: a head may have at most {} elements, got {}", op.name,
                       Attention::kLargestHead, op.size());
  Require<Unsupported>(
      op.q.count() / op.size() <= kMost && op.k.count() / op.size() <= kMost,
      "{}: takes at most 2^30 queries, and as many keys, in all heads; got {} and {}", op.name,
      op.q, op.k);
}

}  // namespace cleat::internal
