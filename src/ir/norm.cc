#include "ir/op.h"

namespace cleat::internal {

void Visit(Norm& op, const ViewVisitor& visit) {
  if (op.addends) {
    for (View& addend : *op.addends) visit(addend, Access::kRead);
  }
  visit(op.x, op.addends ? Access::kWrite : Access::kRead);
  visit(op.statistics, op.gradient ? Access::kRead : Access::kWrite);
  Visit(*op.epilogue, visit);
  if (!op.gradient) return;
  visit(op.gradient->dy, Access::kRead);
  if (op.gradient->weight) visit(*op.gradient->weight, Access::kRead);
  if (op.gradient->by_weight) visit(*op.gradient->by_weight, Access::kWrite);
  if (op.gradient->by_bias) visit(*op.gradient->by_bias, Access::kWrite);
}

void ValidateRules(const Norm& op) {
  Require<Unsupported>(op.length() <= 1 << 30,
                       "{}: the last axis may have at most 2^30 elements, got {}", op.name,
                       op.length());
}

}  // namespace cleat::internal
