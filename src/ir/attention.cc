#include "ir/attention.h"

#include <algorithm>

namespace cleat::internal {

int64_t Attention::multiply_adds() const {
  int64_t scores = 0;
  for (int64_t i = 0; i < queries(); ++i)
    scores += std::clamp<int64_t>(i + causal_offset + 1, 0, keys());
  return batch() * heads() * scores * size() * (gradient ? 5 : 2);
}

void Attention::Visit(const ViewVisitor& visit) {
  for (View* view : {&q, &k, &v}) visit(*view, Access::kRead);
  if (mask) visit(*mask, Access::kRead);
  for (View* view : {&y, &log_sums}) visit(*view, gradient ? Access::kRead : Access::kWrite);
  if (dropout) visit(dropout->seeds, Access::kRead);
  if (dscores) visit(*dscores, Access::kRead), visit(*dscores, Access::kWrite);
  if (!gradient) return;
  auto& [dy, dq, dk, dv] = *gradient;
  visit(dy, Access::kRead);
  for (View* view : {&dq, &dk, &dv}) visit(*view, Access::kWrite);
}

void Attention::Validate() const {
  constexpr int64_t kMost = 1 << 30;
  Require<Unsupported>(size() <= Attention::kLargestHead,
                       "{}: a head may have at most {} elements, got {}", name,
                       Attention::kLargestHead, size());
  Require<Unsupported>(
      q.count() / size() <= kMost && k.count() / size() <= kMost,
      "{}: takes at most 2^30 queries, and as many keys, in all heads; got {} and {}", name, q, k);
}

}  // namespace cleat::internal
