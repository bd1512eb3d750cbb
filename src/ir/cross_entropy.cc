#include "ir/cross_entropy.h"

namespace cleat::internal {

void CrossEntropy::Visit(const ViewVisitor& visit) {
  visit(logits, Access::kRead);
  visit(labels, Access::kRead);
  if (weights) visit(*weights, Access::kRead);
  visit(losses, Access::kWrite);
  if (gradient) visit(*gradient, Access::kWrite);
}

void CrossEntropy::Validate() const {
  Require(logits.rank() == 2 && IsFloating(logits.dtype) && classes() >= 1,
          "{}: logits must be floating-point [rows, classes] with at least one class, got {}", name,
          logits);
  Require<Unsupported>(classes() <= 1 << 30, "{}: takes at most 2^30 classes, got {}", name,
                       classes());
  Require(labels.shape == Shape{rows()} && !IsFloating(labels.dtype),
          "{}: labels must be one integer for each row of the logits {}, got {}", name, logits,
          labels);
}

}  // namespace cleat::internal
