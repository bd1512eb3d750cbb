// Layer norm and RMS norm.
#include "cleat/ops/norm.h"

#include "cleat/transformers.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Saved;
using internal::ViewIfAny;

namespace {

Tensor Normalise(std::string_view op, bool centres, const Tensor& x, const NormOptions& options) {
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  internal::RequireDefined(op, x);
  const Tensor y = internal::ResultTensor(op, {&x, &weight, &bias}, x.shape(),
                                          options.dtype.value_or(x.dtype()), {});
  const auto statistic = [&](bool is_wanted) {
    if (!is_wanted || x.rank() == 0) return Tensor();
    return Tensor(x.device(), Shape(std::span(x.shape().begin(), x.rank() - 1)),
                  ArithmeticOf(x.dtype()));
  };
  const bool needs_grad = internal::AnyNeedsGrad({&x, &weight, &bias});
  const Tensor mean = statistic(needs_grad && centres);
  const Tensor rstd = statistic(needs_grad);
  (centres ? ops::LayerNorm : ops::RmsNorm)(
      x.device(), {.x = x.view(), .weight = ViewIfAny(weight), .bias = ViewIfAny(bias)},
      {.y = y.view(), .mean = ViewIfAny(mean), .rstd = ViewIfAny(rstd)}, options.epsilon);
  return internal::Differentiable(op, y, {&x, &weight, &bias}, [&] {
    return [=, input = Saved(op, x), factors = Saved(op, weight)](const Tensor& dy,
                                                                  Gradients& gradients) {
      (centres ? ops::LayerNormBackward : ops::RmsNormBackward)(
          dy.device(),
          {.dy = dy.view(),
           .x = input.view(),
           .weight = factors.view(),
           .mean = ViewIfAny(mean),
           .rstd = rstd.view()},
          {.dx = gradients.Destination(0),
           .dweight = gradients.Destination(1),
           .dbias = gradients.Destination(2)});
    };
  });
}

}  // namespace

Tensor LayerNorm(const Tensor& x, const NormOptions& options) {
  return Normalise("LayerNorm", /*centres=*/true, x, options);
}

Tensor RmsNorm(const Tensor& x, const NormOptions& options) {
  return Normalise("RmsNorm", /*centres=*/false, x, options);
}

}  // namespace cleat
