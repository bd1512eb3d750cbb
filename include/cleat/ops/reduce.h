#pragma once

#include <span>

#include "cleat/ops/expr.h"
#include "cleat/ops/view.h"

namespace cleat::ops {

// NaN wins every comparison. The last two give the i64 position of the first winner, in row-major
// order of the reduced axes.
enum class ReduceOp { kSum, kMean, kMax, kMin, kArgMax, kArgMin };

// Reduces over the axes along which `y` broadcasts to x's shape: y[columns] takes sums down the
// columns of a matrix, y[rows, 1] along its rows, and y[] over all of it. `y` has any type.
void Reduce(const Target& target, ReduceOp op, const View& x, const View& y);

// The same for a value of a Formula, which is never stored. The formula's own stores are not made.
// kMean divides by the count less `correction`, as a variance needs.
void Reduce(const Target& target, ReduceOp op, Expr x, const View& y, int64_t correction = 0);

// y[i] is the norm of all of xs[i], of order 1, 2 or infinity, in a few launches for all: for
// clipping gradients, or finding one that is not finite. They have one floating-point type.
void Norms(const Target& target, std::span<const View> xs, const View& y, double order = 2);

struct ReduceBackwardInputs {
  View dy = {};
  // These two are for kMax and kMin, whose equal winners share the gradient.
  View x = {};
  View y = {};
};

void ReduceBackward(const Target& target, ReduceOp op, const ReduceBackwardInputs& inputs,
                    const Gradient& dx);

// The backward pass of an operand that was broadcast to dy's shape: the sum over its repeats.
void BroadcastBackward(const Target& target, const View& dy, const Gradient& dx);

}  // namespace cleat::ops
