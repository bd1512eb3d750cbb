#include "cleat/images.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;

namespace {

Tensor ResultOf(std::string_view op, const Tensor& x, Size2d size, const PoolOptions& options,
                const Tensor& out) {
  internal::RequireDefined(op, x);
  return internal::ResultImages(op, {&x}, Pool2dShape(x.view(), size, options, op), x.dtype(), out);
}

}  // namespace

Tensor MaxPool2d(const Tensor& x, Size2d size, const PoolOptions& options, const Tensor& out) {
  constexpr std::string_view kName = "MaxPool2d";
  const Tensor y = ResultOf(kName, x, size, options, out);
  const Tensor winners = internal::NeedsGrad(x) ? internal::ResultImages(kName, {&x}, y.shape(),
                                                                         ops::WinnerType(size), {})
                                                : Tensor();
  ops::MaxPool2d(x.device(), x.view(), {.y = y.view(), .winners = internal::ViewIfAny(winners)},
                 size, options);
  return internal::Differentiable(kName, y, {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      ops::MaxPool2dBackward(dy.device(), {.dy = dy.view(), .winners = winners.view()},
                             gradients.Destination(0, Gradients::Layout::kImages), size, options);
    };
  });
}

Tensor AveragePool2d(const Tensor& x, Size2d size, const PoolOptions& options, const Tensor& out) {
  constexpr std::string_view kName = "AveragePool2d";
  const Tensor y = ResultOf(kName, x, size, options, out);
  ops::AveragePool2d(x.device(), x.view(), y.view(), size, options);
  return internal::Differentiable(kName, y, {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      ops::AveragePool2dBackward(dy.device(), dy.view(),
                                 gradients.Destination(0, Gradients::Layout::kImages), size,
                                 options);
    };
  });
}

}  // namespace cleat
