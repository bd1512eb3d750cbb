#include "cleat/images.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Saved;

namespace {

ops::ConvInputs InputsOf(std::string_view op, const Tensor& x, const Tensor& weight,
                         const Tensor& bias) {
  internal::RequireSameDevice(op, x, weight);
  return {x.view(), weight.view(), internal::ViewIfAny(bias)};
}

Tensor WithBackward(std::string_view op, const Tensor& y, const Tensor& x, const Tensor& weight,
                    const Tensor& bias, const ConvOptions& options,
                    decltype(&ops::Conv2dBackward) backward) {
  return internal::Differentiable(op, y, {&x, &weight, &bias}, [&] {
    return [options, backward, images = Saved(op, x), weights = Saved(op, weight)](
               const Tensor& dy, Gradients& gradients) {
      backward(dy.device(),
               {.dy = dy.view(),
                .x = images.view(/*is_read=*/gradients.needed(1)),
                .weight = weights.view(/*is_read=*/gradients.needed(0))},
               {.dx = gradients.Destination(0, Gradients::Layout::kImages),
                .dweight = gradients.Destination(1, Gradients::Layout::kImages),
                .dbias = gradients.Destination(2)},
               options);
    };
  });
}

}  // namespace

Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
              const Tensor& out) {
  constexpr std::string_view kName = "Conv2d";
  const ops::ConvInputs inputs = InputsOf(kName, x, weight, bias);
  const Tensor y = internal::ResultImages(kName, {&x, &weight, &bias}, Conv2dShape(inputs, options),
                                          x.dtype(), out);
  ops::Conv2d(x.device(), inputs, y.view(), options);
  return WithBackward(kName, y, x, weight, bias, options, ops::Conv2dBackward);
}

Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const ConvOptions& options, Size2d output_padding, const Tensor& out) {
  constexpr std::string_view kName = "ConvTranspose2d";
  const ops::ConvInputs inputs = InputsOf(kName, x, weight, bias);
  const Tensor y =
      internal::ResultImages(kName, {&x, &weight, &bias},
                             ConvTranspose2dShape(inputs, options, output_padding), x.dtype(), out);
  ops::ConvTranspose2d(x.device(), inputs, y.view(), options);
  return WithBackward(kName, y, x, weight, bias, options, ops::ConvTranspose2dBackward);
}

}  // namespace cleat
