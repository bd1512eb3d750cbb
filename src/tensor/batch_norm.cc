#include "cleat/ops/batch_norm.h"

#include "cleat/images.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Saved;
using internal::ViewIfAny;

Tensor BatchNorm(const Tensor& x, const BatchNormOptions& options, const Tensor& out) {
  constexpr std::string_view kName = "BatchNorm";
  const Tensor& weight = options.weight;
  const Tensor& bias = options.bias;
  internal::RequireSameDevice(kName, x, {&options.running_mean, &options.running_variance});
  internal::Require(
      !internal::NeedsGrad(options.running_mean) && !internal::NeedsGrad(options.running_variance),
      "{}: running statistics have no gradient", kName);
  const Tensor y = internal::ResultImages(kName, {&x, &weight, &bias}, x.shape(), x.dtype(), out);
  const auto statistic = [&](bool is_wanted) {
    if (!is_wanted || x.rank() < 2) return Tensor();
    return Tensor(x.device(), {x.shape()[1]}, ArithmeticOf(x.dtype()));
  };
  const bool needs_grad = internal::AnyNeedsGrad({&x, &weight, &bias});
  const Tensor mean = statistic(needs_grad);
  const Tensor rstd = statistic(needs_grad);
  const Tensor mean_error = statistic(needs_grad && options.training);
  const Tensor scale = statistic(needs_grad);
  ops::BatchNorm(
      x.device(),
      {.x = x.view(),
       .weight = ViewIfAny(weight),
       .bias = ViewIfAny(bias),
       .running_mean = ViewIfAny(options.running_mean),
       .running_variance = ViewIfAny(options.running_variance)},
      {.y = y.view(),
       .mean = ViewIfAny(mean),
       .rstd = ViewIfAny(rstd),
       .mean_error = ViewIfAny(mean_error),
       .scale = ViewIfAny(scale)},
      {.training = options.training, .momentum = options.momentum, .epsilon = options.epsilon});
  return internal::Differentiable(kName, y, {&x, &weight, &bias}, [&] {
    return [=, input = Saved(kName, x), training = options.training](const Tensor& dy,
                                                                     Gradients& gradients) {
      ops::BatchNormBackward(dy.device(),
                             {.dy = dy.view(),
                              .x = input.view(),
                              .mean = mean.view(),
                              .rstd = rstd.view(),
                              .mean_error = ViewIfAny(mean_error),
                              .scale = ViewIfAny(scale)},
                             {.dx = gradients.Destination(0, Gradients::Layout::kImages),
                              .dweight = gradients.Destination(1),
                              .dbias = gradients.Destination(2)},
                             training);
    };
  });
}

}  // namespace cleat
