#include "tensor/autograd.h"
#include "tensor/images.h"

namespace cleat {

using internal::ChannelsAtEnd;
using internal::Pooling;

namespace {

Tensor FoldWindows(std::string_view op, Pooling::Fold fold, const Tensor& x, Size2d size,
                   const PoolOptions& options, const Tensor& out) {
  internal::RequireImages(op, x);
  const internal::Window window = internal::WindowOf(op, size, options.stride.value_or(size),
                                                     options.padding, options.dilation);
  for (const internal::Sliding& sliding : window) {
    internal::Require(2 * sliding.padding <= sliding.taps,
                      "{}: the padding may be at most half of the window's size, got {} and {}", op,
                      sliding.padding, sliding.taps);
    internal::Require(fold == Pooling::Fold::kMax || sliding.dilation == 1,
                      "{}: takes no dilation, got {}", op, sliding.dilation);
  }
  const Tensor y = internal::ResultImages(
      op, x, {}, {}, internal::ShapeOfPositions(op, x.shape(), window, options.ceil_mode), out);
  Pooling pool{op,
               fold,
               /*backward=*/false,
               ChannelsAtEnd(x),
               ChannelsAtEnd(y),
               window,
               internal::ArithmeticOf(x.dtype())};
  Tensor winners;
  if (fold == Pooling::Fold::kMax && internal::NeedsGrad(x)) {
    winners = Tensor(x.device(), pool.y.shape, pool.WinnerType());
    pool.winners = internal::ViewOf(winners);
  }
  internal::EngineOf(x).Run({pool});
  return internal::Differentiable(op, y, {&x}, [&] {
    return [pool, kept = winners](const Tensor& dy, internal::Gradients& gradients) mutable {
      const Tensor dx = gradients.ImageDestination(0);
      pool.backward = true;
      pool.x = ChannelsAtEnd(dx);
      pool.y = ChannelsAtEnd(dy);
      internal::EngineOf(dx).Run({pool});
      gradients.Add(0, dx);
    };
  });
}

}  // namespace

Tensor MaxPool2d(const Tensor& x, Size2d size, const PoolOptions& options, const Tensor& out) {
  return FoldWindows("MaxPool2d", Pooling::Fold::kMax, x, size, options, out);
}

Tensor AveragePool2d(const Tensor& x, Size2d size, const PoolOptions& options, const Tensor& out) {
  const Pooling::Fold fold =
      options.counts_padding ? Pooling::Fold::kMeanWithPadding : Pooling::Fold::kMean;
  return FoldWindows("AveragePool2d", fold, x, size, options, out);
}

}  // namespace cleat
