#include "ir/softmax.h"

namespace cleat::internal {

void Softmax::Visit(const ViewVisitor& visit) {
  visit(x, Access::kRead);
  visit(y, Access::kWrite);
}

void Softmax::Validate() const {
  if (!AreIdentical(x, y)) RequireApart(name, y, x);
}

bool MakeRows(Softmax& softmax) {
  const Shape shape{softmax.rows(), softmax.length()};
  const std::optional<View> x = softmax.x.Reshaped(shape);
  const std::optional<View> y = softmax.y.Reshaped(shape);
  if (!x || !y || x->strides[1] != 1 || y->strides[1] != 1) return false;
  softmax.x = *x;
  softmax.y = *y;
  return true;
}

SoftmaxPasses::SoftmaxPasses(const Softmax& op, const View& largest, const View& sums)
    : find_largest{Reduce::Fold::kMax, Formula(op.name, op.arithmetic, op.x.shape), largest},
      add_up{Reduce::Fold::kSum, find_largest.formula, sums},
      normalise{find_largest.formula} {
  // exp overflows float above 88.7; the shift prevents that and cancels in the quotient.
  const auto shifted = [&](Formula& formula) {
    const Expr x = formula.Input(op.x);
    return x - formula.Input(find_largest.OutputOverDomain());
  };
  find_largest.formula.Input(op.x);
  Exp(shifted(add_up.formula));
  const Expr value = shifted(normalise.formula);
  const Expr sum = normalise.formula.Input(add_up.OutputOverDomain());
  normalise.Store(op.y, op.logarithm ? value - Log(sum) : Exp(value) / sum);
}

}  // namespace cleat::internal
