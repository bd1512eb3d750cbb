// Whole numbers and Python's division, for a Formula. Integers stay as they are.
#pragma once

#include "cleat/ops/expr.h"

namespace cleat::ops {

Expr RoundDown(Expr x);
Expr RoundUp(Expr x);
Expr RoundTowardZero(Expr x);
Expr RoundToNearest(Expr x);  // Halves go to the even neighbour.

// Python's // and %: the remainder has the sign of `b`. For integers, both are 0 where `b` is.
Expr FlooredQuotient(Expr a, Expr b);
Expr FlooredRemainder(Expr a, Expr b);

}  // namespace cleat::ops
