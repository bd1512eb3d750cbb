#include "cleat/ops/softmax.h"

#include "tensor/autograd.h"

namespace cleat {

namespace {

Tensor Normalise(std::string_view op, bool logarithm, const Tensor& x, int axis,
                 const Tensor& out) {
  internal::RequireDefined(op, x);
  const Tensor y =
      internal::ResultTensor(op, {&x}, x.shape(), internal::FloatingFor(x.dtype()), out);
  (logarithm ? ops::LogSoftmax : ops::Softmax)(x.device(), x.view(), y.view(), axis);
  return internal::Differentiable(op, y, {&x}, [&] {
    return [=, result = internal::Saved(op, y)](const Tensor& dy, internal::Gradients& gradients) {
      (logarithm ? ops::LogSoftmaxBackward : ops::SoftmaxBackward)(
          dy.device(), {.dy = dy.view(), .y = result.view()}, gradients.Destination(0), axis);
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
