#include "ops/window.h"

#include <algorithm>

namespace cleat::ops {

Strides ChannelsLastStrides(const Shape& images) {
  Require(images.rank() == 4, "ChannelsLast: needs four axes, got {}", images);
  images.count();  // Refuses sizes whose strides would overflow.
  const Strides packed = ir::PackedStrides({images[0], images[2], images[3], images[1]});
  return {packed[0], packed[3], packed[1], packed[2]};
}

ir::View ChannelsAtEnd(const ir::View& view) {
  Shape order = {0};
  for (int axis = 2; axis < view.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return view.Permuted(order);
}

void RequireImages(std::string_view op, const ir::View& x) {
  Require(x.rank() == 4 && IsFloating(x.dtype) && x.shape[2] > 0 && x.shape[3] > 0,
          "{}: needs floats [batch, channels, height, width] with at least one pixel, got {}", op,
          x);
}

ir::Window WindowOf(std::string_view op, Size2d size, Size2d stride, Size2d padding,
                    Size2d dilation) {
  const auto require = [&](std::string_view what, Size2d value, int64_t least) {
    const auto [low, high] = std::minmax(value.height, value.width);
    Require(low >= least && high <= ir::kLongestImageSide,
            "{}: the {} must be from {} to 2^24, got {}", op, what, least,
            Shape{value.height, value.width});
  };
  require("window's size", size, 1);
  require("stride", stride, 1);
  require("padding", padding, 0);
  require("dilation", dilation, 1);
  const ir::Window window = {{{size.height, stride.height, padding.height, dilation.height},
                              {size.width, stride.width, padding.width, dilation.width}}};
  require("window's span", {window[0].span(), window[1].span()}, 1);
  require("number of taps", ir::TapCount(window), 1);
  return window;
}

Shape ShapeOfPositions(std::string_view op, Shape images, const ir::Window& window,
                       bool ceil_mode) {
  const Shape given = images;
  for (const int axis : {2, 3}) {
    const ir::Sliding& sliding = window[axis - 2];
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

}  // namespace cleat::ops
