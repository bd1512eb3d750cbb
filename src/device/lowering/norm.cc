#include "device/lowering/norm.h"

namespace cleat::internal {

void AddParameterGradients(const Norm& op, const View& partials, Plan& plan) {
  const auto add_up = [&](const View& terms, const View& sums) {
    Reduce reduce{Reduce::Kind::kSum, Formula(op.name, terms.dtype, terms.shape), sums};
    reduce.formula.Input(terms);
    plan.Add({std::move(reduce)});
  };
  const auto row = [](const View& both, int64_t i) {
    return both.Sliced(0, i, i + 1).WithoutAxis(0);
  };
  const View terms = partials.Permuted({1, 2, 0});
  const auto& [dy, weight, by_weight, by_bias] = *op.gradient;
  if (!by_weight || !by_bias || by_weight->dtype != by_bias->dtype) {
    if (by_weight) add_up(row(terms, 0), *by_weight);
    if (by_bias) add_up(row(terms, 1), *by_bias);
    return;
  }
  // One Reduce for both, and a copy, take half the time of two on a GPU.
  const View sums = plan.Scratch(partials.dtype, {2, op.length()});
  add_up(terms, sums);
  plan.Add({MapBatch{op.name,
                     {ConversionMap(op.name, *by_weight, row(sums, 0)),
                      ConversionMap(op.name, *by_bias, row(sums, 1))}}});
}

}  // namespace cleat::internal
