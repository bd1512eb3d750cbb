// Elementwise math of your own, on both backends.
//
//   Formula f(y.shape());
//   const Expr v = f.Input(x);
//   f.Store(y, v * Tanh(Log1p(Exp(v))));
//   Map(device, f);
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cleat/ops/expr.h"
#include "cleat/ops/view.h"

namespace cleat::internal {
struct FormulaState;
}  // namespace cleat::internal

namespace cleat::ops {

// What to compute and store for each element of a shape. It keeps the blocks of its views alive. It
// has room for about 30 inputs and stores that are packed, fewer with many axes or numbers; past
// that, running it throws Unsupported.
class Formula {
 public:
  explicit Formula(const Shape& shape);
  Formula(const Formula& other);
  Formula(Formula&& other) noexcept;  // Its Exprs go with it.
  Formula& operator=(Formula other) noexcept;
  ~Formula();

  // The elements of `view`, broadcast to the shape. They have the type ArithmeticOf(view.dtype()),
  // unless you choose kF32, kF64 or, for integers, kI64.
  Expr Input(const View& view);
  Expr Input(const View& view, DType type);

  // Needed only where no other operand is an Expr.
  Expr Constant(Scalar value, DType type);

  // The element's position in row-major order, in i64.
  Expr Position();

  // A new random number in [0, 1) for each element and each run, from the device's seed.
  Expr Uniform(DType type = DType::kF32);

  // The same in i64, from 0 to 2^63 - 1.
  Expr RandomBits();

  // `view` has the formula's shape and any type. It shares no element with another store, nor with
  // an input unless the two are identical, and then the input gives the old value. A float becomes
  // an integer by truncating and saturating, with NaN becoming 0; integers wrap.
  void Store(const View& view, Term value);

 private:
  friend struct internal::FormulaState;

  std::unique_ptr<internal::FormulaState> state_;
};

// Computes the formula in one launch, and makes its stores.
void Map(const Target& target, Formula formula);

// The same for each formula in turn. Those that differ only in their views and numbers, as an
// optimizer's do for its parameters, share a few launches unless one writes what another uses.
void Map(const Target& target, std::vector<Formula> formulas);

// Stands for the output of a matmul or a convolution. It is called at once, with a formula of the
// result's shape and the result before any rounding, and stores what it wants of that. The device
// does this within the op's own launch where it can. Do not run or reduce that formula yourself.
using Epilogue = std::function<void(Formula& formula, Expr result)>;

}  // namespace cleat::ops
