#include "device/lowering/softmax.h"

namespace cleat::internal {

void AddInPasses(const Softmax& op, Plan& plan) {
  const Shape rows = op.x.WithoutAxis(op.x.rank() - 1).shape;
  const Formula empty(op.name, op.arithmetic, op.x.shape);
  Reduce find_largest{Reduce::Kind::kMax, empty, plan.Scratch(op.arithmetic, rows)};
  Reduce add_up{Reduce::Kind::kSum, empty, plan.Scratch(op.arithmetic, rows)};
  Map normalise{empty};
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
  plan.Add({std::move(find_largest)});
  plan.Add({std::move(add_up)});
  plan.Add({std::move(normalise)});
}

}  // namespace cleat::internal
