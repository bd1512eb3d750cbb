// What convolution and pooling share. Their images are floating-point [batch, channels, height,
// width], of at most 2^31 - 1024 elements. They take any strides, and are fastest channels-last.
#pragma once

#include "cleat/ops/view.h"

namespace cleat {

// One number for both axes of an image, or one for each. None is more than 2^24.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t down, int64_t across) : height(down), width(across) {}

  int64_t height;
  int64_t width;
};

namespace ops {

using cleat::Size2d;

// The strides that put the channels of each pixel side by side, with no gaps. They suit the weights
// of a convolution too.
Strides ChannelsLastStrides(const Shape& images);

}  // namespace ops
}  // namespace cleat
