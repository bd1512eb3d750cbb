#include "tensor/images.h"

#include "tensor/autograd.h"
#include "tensor/copies.h"

namespace cleat {
namespace internal {

View ChannelsAtEnd(const View& view) {
  Shape order = {0};
  for (int axis = 2; axis < view.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return view.Permuted(order);
}

Tensor ResultImages(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Shape& shape, const Tensor& out) {
  for (const Tensor* other : {&weight, &bias}) {
    if (!other->defined()) continue;
    RequireSameDevice(op, x, *other);
    RequireOut(op, out, shape, {other});
    if (out.defined()) RequireApart(op, ViewOf(out), ViewOf(*other));
  }
  Tensor result = ResultTensor(op, {&x}, shape, x.dtype(), out);
  if (!out.defined() && shape.rank() == 4) PutChannelsLast(result);
  return result;
}

void RequireImages(std::string_view op, const Tensor& x) {
  RequireDefined(op, x);
  Require(x.rank() == 4 && IsFloating(x.dtype()) && x.shape()[2] > 0 && x.shape()[3] > 0,
          "{}: needs floats [batch, channels, height, width] with at least one pixel, got {}", op,
          ViewOf(x));
}

Window WindowOf(std::string_view op, Size2d size, Size2d stride, Size2d padding, Size2d dilation) {
  const auto require = [&](std::string_view what, Size2d value, int64_t least) {
    const auto [low, high] = std::minmax(value.height, value.width);
    Require(low >= least && high <= kLongestImageSide, "{}: the {} must be from {} to 2^24, got {}",
            op, what, least, Shape{value.height, value.width});
  };
  require("window's size", size, 1);
  require("stride", stride, 1);
  require("padding", padding, 0);
  require("dilation", dilation, 1);
  const Window window = {{{size.height, stride.height, padding.height, dilation.height},
                          {size.width, stride.width, padding.width, dilation.width}}};
  require("window's span", {window[0].span(), window[1].span()}, 1);
  require("number of taps", TapCount(window), 1);
  return window;
}

Shape ShapeOfPositions(std::string_view op, Shape images, const Window& window, bool ceil_mode) {
  const Shape given = images;
  for (const int axis : {2, 3}) {
    const Sliding& sliding = window[axis - 2];
    const int64_t room =
        given[axis] + 2 * sliding.padding - sliding.span() + (ceil_mode ? sliding.stride - 1 : 0);
    Require(room >= 0, "{}: a window that spans {} does not fit images {} with a padding of {}", op,
            Shape{window[0].span(), window[1].span()}, given,
            Shape{window[0].padding, window[1].padding});
    images[axis] = room / sliding.stride + 1;
    // The last window must not start in the padding.
    if (ceil_mode && sliding.Place(images[axis] - 1, 0) >= given[axis]) --images[axis];
  }
  return images;
}

}  // namespace internal

Tensor ChannelsLast(const Tensor& x) {
  constexpr std::string_view kName = "ChannelsLast";
  internal::RequireDefined(kName, x);
  internal::Require(x.rank() == 4, "{}: needs four axes, got {}", kName, internal::ViewOf(x));
  if (internal::ChannelsAtEnd(x).IsPacked()) return x;
  const Tensor y = internal::ResultImages(kName, x, {}, {}, x.shape(), {});
  internal::RunCopy(kName, y, x);
  return internal::Differentiable(kName, y, {&x}, [] {
    return [](const Tensor& dy, internal::Gradients& gradients) { gradients.Add(0, dy); };
  });
}

}  // namespace cleat
