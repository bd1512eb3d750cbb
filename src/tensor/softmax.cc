#include "tensor/elementwise.h"
#include "tensor/reduction_axes.h"

namespace cleat {

using internal::Expr;
using internal::ViewOf;

namespace {

Tensor Normalise(std::string_view op, bool logarithm, const Tensor& x, int axis,
                 const Tensor& out) {
  internal::RequireDefined(op, x);
  axis = internal::NormalizeAxis(op, axis, x.rank());
  const DType dtype = internal::FloatingFor(x.dtype());
  const DType arithmetic = internal::ArithmeticOf(dtype);
  const Tensor y = internal::ResultTensor(op, {&x}, x.shape(), dtype, out);
  Shape order;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) order.push_back(other);
  }
  order.push_back(axis);
  internal::EngineOf(x).Run({internal::Softmax{op, ViewOf(x).Permuted(order),
                                               ViewOf(y).Permuted(order), arithmetic, logarithm}});

  return internal::Differentiable(op, y, {&x}, [&] {
    return [=, saved = internal::Saved(op, y)](const Tensor& dy, internal::Gradients& gradients) {
      const internal::ReductionAxes reduced(op, dy, axis);
      const Tensor& result = saved.get();
      const Tensor sums =
          logarithm ? reduced.Sum(arithmetic, {dy})
                    : reduced.Sum(arithmetic, {dy, result}, [](auto p) { return p[0] * p[1]; });
      const auto slope = [&](Expr p, Expr g, Expr sum) {
        return logarithm ? g - Exp(p) * sum : p * (g - sum);
      };
      gradients.Add(0, Compute(op, internal::ResultType::kCommon, gradients.Destination(0), slope,
                               result, dy, reduced.Broadcast(sums)));
    };
  });
}

}  // namespace

Tensor Softmax(const Tensor& x, int axis, const Tensor& out) {
  return Normalise("Softmax", /*logarithm=*/false, x, axis, out);
}

Tensor LogSoftmax(const Tensor& x, int axis, const Tensor& out) {
  return Normalise("LogSoftmax", /*logarithm=*/true, x, axis, out);
}

}  // namespace cleat
