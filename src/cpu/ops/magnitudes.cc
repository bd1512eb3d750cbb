#include "cpu/ops.h"

namespace cleat::internal::cpu {

// Here a launch costs next to nothing.
template <>
void Prepare(Magnitudes& op, int /*threads*/, Plan& plan) {
  for (int64_t i = 0; i < std::ssize(op.members); ++i) {
    const View& member = op.members[i];
    const bool sums = op.kind != Magnitudes::Kind::kLargest || member.count() == 0;
    Reduce reduce{sums ? Reduce::Kind::kSum : Reduce::Kind::kMax,
                  Formula(op.name, op.y.dtype, member.shape),
                  op.y.Sliced(0, i, i + 1).WithoutAxis(0)};
    const Expr x = reduce.formula.Input(member);
    static_cast<void>(op.kind == Magnitudes::Kind::kSumOfSquares ? x * x : Abs(x));
    plan.Add({std::move(reduce)});
  }
}

}  // namespace cleat::internal::cpu
