// What convolution and pooling share. Their images are [batch, height, width, channels].
#pragma once

#include <array>

#include "ir/view.h"

namespace cleat::internal {

// How a window slides along one axis of an image: its tap t, at position i, lies on
// i * stride - padding + t * dilation, which may be outside.
struct Sliding {
  int64_t span() const { return (taps - 1) * dilation + 1; }
  int64_t Place(int64_t position, int64_t tap) const {
    return position * stride - padding + tap * dilation;
  }
  // The first of `positions` at which the tap lies on an image of this size, and how many there
  // are.
  std::pair<int64_t, int64_t> PositionsOn(int64_t size, int64_t tap, int64_t positions) const;
  bool operator==(const Sliding&) const = default;

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// Down, then across: axes 1 and 2 of an image. Taps are numbered in row-major order.
using Window = std::array<Sliding, 2>;

inline int64_t TapCount(const Window& window) { return window[0].taps * window[1].taps; }

// Kernels count in 32 bits, with room for a window that hangs over an edge.
inline constexpr int64_t kMostImageElements = (int64_t{1} << 31) - 1024;
inline constexpr int64_t kLongestImageSide = int64_t{1} << 24;

// Throws Unsupported if the image passes those limits.
void RequireImageFits(std::string_view op, const View& image);

// `count` positions of an axis, `step` apart.
View Stepped(const View& view, int axis, int64_t first, int64_t count, int64_t step);

}  // namespace cleat::internal
