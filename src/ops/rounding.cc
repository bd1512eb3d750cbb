#include "cleat/ops/rounding.h"

namespace cleat::ops {
namespace {

// `value`, but a zero takes the sign of `model`, which is finite there.
Expr WithZeroLike(Expr value, Expr model) {
  return IsFloating(value.type()) ? Select(value, value, model * 0) : value;
}

// 1 where C's remainder has the wrong sign for Python's.
Expr Overshoots(Expr rest, Expr b) {
  return Select(IsLess(b, 0), IsLess(0, rest), IsLess(rest, 0));
}

}  // namespace

Expr RoundDown(Expr x) { return IsFloating(x.type()) ? Floor(x) : x; }
Expr RoundUp(Expr x) { return IsFloating(x.type()) ? -Floor(-x) : x; }
Expr RoundTowardZero(Expr x) { return IsFloating(x.type()) ? CopySign(Floor(Abs(x)), x) : x; }

Expr RoundToNearest(Expr x) {
  if (!IsFloating(x.type())) return x;
  const Expr below = Floor(x);
  const Expr rest = x - below;
  const Expr is_odd = below - 2 * Floor(below * 0.5);
  return WithZeroLike(below + Select(IsEqual(rest, 0.5), is_odd, IsLess(0.5, rest)), x);
}

// The floor of the rounded a / b would be 1 too large just below a whole number.
Expr FlooredQuotient(Expr a, Expr b) {
  const Expr rest = Modulo(a, b);
  const Expr quotient = a / b;
  const Expr whole = RoundToNearest((a - rest) / b) - Overshoots(rest, b);
  return Select(b, WithZeroLike(whole, quotient), quotient);
}

Expr FlooredRemainder(Expr a, Expr b) {
  const Expr rest = Modulo(a, b);
  return WithZeroLike(Select(Overshoots(rest, b), rest + b, rest), Sign(b));
}

}  // namespace cleat::ops
