#include "ir/op.h"

namespace cleat::internal {

void Visit(CrossEntropy& op, const ViewVisitor& visit) {
  visit(op.logits, Access::kRead);
  visit(op.labels, Access::kRead);
  if (op.weights) visit(*op.weights, Access::kRead);
  visit(op.losses, Access::kWrite);
  if (op.gradient) visit(*op.gradient, Access::kWrite);
}

void ValidateRules(const CrossEntropy& op) {
  Require(op.logits.rank() == 2 && IsFloating(op.logits.dtype) && op.classes() >= 1,
          "{}: logits must be floating-point [rows, classes] with at least one class, got {}",
          op.name, op.logits);
  Require<Unsupported>(op.classes() <= 1 << 30, "{}: takes at most 2^30 classes, got {}", op.name,
                       op.classes());
  Require(op.labels.shape == Shape{op.rows()} && !IsFloating(op.labels.dtype),
          "{}: labels must be one integer for each row of the logits {}, got {}", op.name,
          op.logits, op.labels);
}

}  // namespace cleat::internal
