#include "op/op.h"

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

std::vector<Reduce> ParameterGradients(const Norm& op, const View& partials) {
  std::vector<Reduce> reduces;
  const auto add = [&](const View& sums, const View& output) {
    reduces.push_back({Reduce::Fold::kSum, Formula(op.name, sums.dtype, sums.shape), output});
    reduces.back().formula.Input(sums);
  };
  const View both = partials.Permuted({1, 2, 0});
  const auto& [dy, weight, by_weight, by_bias] = *op.gradient;
  // An optimizer keeps the two in one block, and then one op does for both.
  if (by_weight && by_bias && by_weight->block == by_bias->block &&
      by_weight->dtype == by_bias->dtype && by_weight->strides == by_bias->strides &&
      by_weight->offset + by_weight->Extent() <= by_bias->offset) {
    add(both, {by_weight->block,
               by_weight->dtype,
               by_weight->offset,
               {2, op.length()},
               {by_bias->offset - by_weight->offset, by_weight->strides[0]}});
    return reduces;
  }
  if (by_weight) add(both.WithoutAxis(0), *by_weight);
  if (by_bias) add(both.Sliced(0, 1, 2).WithoutAxis(0), *by_bias);
  return reduces;
}

}  // namespace cleat::internal
