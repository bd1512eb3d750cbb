#include <algorithm>

#include "tensor/elementwise.h"
#include "tensor/reduction_axes.h"

namespace cleat {

using internal::Compute;
using internal::Differentiable;
using internal::FloatingFor;
using internal::Gradients;
using internal::ReductionAxes;
using internal::Saved;
using ops::Expr;
using enum ops::ReduceOp;
using enum internal::ResultType;

namespace {

Tensor Extreme(std::string_view op, ops::ReduceOp reduction, const Tensor& x, const Axes& axes,
               const Tensor& out) {
  const ReductionAxes reduced(op, x, axes);
  // Choosing rounds nothing, so a narrower ArithmeticScope would only lose the winner.
  const DType exact = ArithmeticFor(x.dtype());
  const Tensor y = reduced.Run(reduction, reduced.Result({&x}, x.dtype(), out), exact, {x});
  return Differentiable(op, y, {&x}, [&] {
    return
        [=, input = Saved(op, x), result = Saved(op, y)](const Tensor& dy, Gradients& gradients) {
          const ops::View dx = gradients.DestinationLike(0, input.view());
          ops::ReduceBackward(dy.device(), reduction,
                              {.dy = reduced.WithKeptAxes(dy),
                               .x = input.view(),
                               .y = reduced.WithKeptAxes(result.get())},
                              dx);
        };
  });
}

Tensor Winner(std::string_view op, ops::ReduceOp reduction, const Tensor& x, const Axes& axes,
              const Tensor& out) {
  const NoGradScope no_grad;
  const ReductionAxes reduced(op, x, axes);
  return reduced.Run(reduction, reduced.Result({&x}, DType::kI64, out), ArithmeticFor(x.dtype()),
                     {x});
}

// By counting, which unlike an extreme has an answer for no elements.
Tensor Truth(std::string_view op, bool all, const Tensor& x, const Axes& axes, const Tensor& out) {
  const NoGradScope no_grad;
  const ReductionAxes reduced(op, x, axes);
  const Tensor y = reduced.Result({&x}, DType::kBool, out);
  const Tensor count = reduced.New(kSum, ArithmeticFor(x.dtype()), {x}, [&](auto p) {
    const Expr is_zero = IsEqual(p[0], 0);
    return all ? is_zero : IsEqual(is_zero, 0);
  });
  return all ? Equal(count, 0, y) : NotEqual(count, 0, y);
}

// In two passes, since the mean of the squares less the square of the mean cancels badly. Elements
// are measured from the first, so that a large mean is never rounded, and equal ones give just 0.
Tensor MeanSquareDeviation(std::string_view op, const ReductionAxes& reduced, const Tensor& x,
                           int64_t correction, const Tensor& y) {
  internal::Require(correction >= 0, "{}: the correction must not be negative, got {}", op,
                    correction);
  const DType arithmetic = ArithmeticOf(FloatingFor(x.dtype()));
  const int64_t divisor = std::max<int64_t>(reduced.length() - correction, 0);
  const Tensor firsts = reduced.Firsts(x);
  const Tensor offsets = reduced.Broadcast(
      reduced.New(kMean, arithmetic, {x, firsts}, [](auto p) { return p[0] - p[1]; }));
  const auto square = [](std::span<const Expr> p) {
    const Expr deviation = (p[0] - p[1]) - p[2];
    return deviation * deviation;
  };
  reduced.Run(kMean, y, arithmetic, {x, firsts, offsets}, square, correction);
  return Differentiable(op, y, {&x}, [&] {
    return [=, input = Saved(op, x)](const Tensor& dy, Gradients& gradients) {
      const auto slope = [&](Expr p, Expr first, Expr offset, Expr g) {
        return g * (((p - first) - offset) * (2 / static_cast<double>(divisor)));
      };
      gradients.Add(
          0, Compute(op, kCommon, {}, slope, input.get(), firsts, offsets, reduced.Broadcast(dy)));
    };
  });
}

}  // namespace

Tensor Sum(const Tensor& x, const Axes& axes, const Tensor& out) {
  const ReductionAxes reduced("Sum", x, axes);
  const DType dtype = IsFloating(x.dtype()) ? x.dtype() : DType::kI64;
  const Tensor y = reduced.Run(kSum, reduced.Result({&x}, dtype, out), ArithmeticOf(dtype), {x});
  return Differentiable("Sum", y, {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) { gradients.Add(0, reduced.Broadcast(dy)); };
  });
}

Tensor Mean(const Tensor& x, const Axes& axes, const Tensor& out) {
  const ReductionAxes reduced("Mean", x, axes);
  const DType dtype = FloatingFor(x.dtype());
  const Tensor y = reduced.Run(kMean, reduced.Result({&x}, dtype, out), ArithmeticOf(dtype), {x});
  return Differentiable("Mean", y, {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, reduced.Broadcast(dy / reduced.length()));
    };
  });
}

Tensor Variance(const Tensor& x, const Axes& axes, int64_t correction, const Tensor& out) {
  const ReductionAxes reduced("Variance", x, axes);
  return MeanSquareDeviation("Variance", reduced, x, correction,
                             reduced.Result({&x}, FloatingFor(x.dtype()), out));
}

Tensor StandardDeviation(const Tensor& x, const Axes& axes, int64_t correction, const Tensor& out) {
  constexpr std::string_view kName = "StandardDeviation";
  const ReductionAxes reduced(kName, x, axes);
  const DType dtype = FloatingFor(x.dtype());
  // A half that holds the root need not hold the variance.
  const Tensor variance = MeanSquareDeviation(kName, reduced, x, correction,
                                              reduced.Result({&x}, ArithmeticOf(dtype), {}));
  // Where all elements are equal, PyTorch too takes the slope to be 0.
  const Tensor root = internal::Unary(
      kName, kFloating, variance, out, [](Expr p) { return Sqrt(p); }, internal::From::kResult,
      [](Expr y, Expr dy) { return Select(y, dy / (y + y), 0); });
  return out.defined() ? root : Cast(root, dtype);
}

Tensor Norm(const Tensor& x, const Axes& axes, int order, const Tensor& out) {
  constexpr std::string_view kName = "Norm";
  const ReductionAxes reduced(kName, x, axes);
  internal::Require(order == 1 || order == 2, "{}: the order must be 1 or 2, got {}", kName, order);
  const DType dtype = FloatingFor(x.dtype());
  const Tensor y = reduced.Result({&x}, dtype, out);
  Tensor squares;
  if (order == 1) {
    reduced.Run(kSum, y, ArithmeticOf(dtype), {x}, [](auto p) { return Abs(p[0]); });
  } else {
    squares = reduced.New(kSum, ArithmeticOf(dtype), {x}, [](auto p) { return p[0] * p[0]; });
    Compute(
        kName, kCommon, y, [](Expr p) { return Sqrt(p); }, squares);
  }
  return Differentiable(kName, y, {&x}, [&] {
    return [=, input = Saved(kName, x)](const Tensor& dy, Gradients& gradients) {
      // At the origin, PyTorch too takes the slope to be 0.
      const auto factor = [](Expr g, Expr sum) { return Select(sum, g / Sqrt(sum), 0); };
      gradients.Add(0, order == 1 ? Sign(input.get()) * reduced.Broadcast(dy)
                                  : input.get() * reduced.Broadcast(Compute(kName, kCommon, {},
                                                                            factor, dy, squares)));
    };
  });
}

Tensor Max(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Extreme("Max", kMax, x, axes, out);
}

Tensor Min(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Extreme("Min", kMin, x, axes, out);
}

Tensor All(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Truth("All", /*all=*/true, x, axes, out);
}

Tensor Any(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Truth("Any", /*all=*/false, x, axes, out);
}

Tensor ArgMax(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Winner("ArgMax", kArgMax, x, axes, out);
}

Tensor ArgMin(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Winner("ArgMin", kArgMin, x, axes, out);
}

}  // namespace cleat
