#include "opencl/gemm/im2col.h"

#include <bit>

namespace cleat::internal::opencl {

Divisor::Divisor(int64_t divisor)
    : value(static_cast<uint32_t>(divisor)), shift(std::bit_width(value - 1)) {
  multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1);
}

Im2colArgument::Im2colArgument(const Im2col& im2col)
    : positions_down(im2col.positions[0]),
      positions_across(im2col.positions[1]),
      taps_across(im2col.window[1].taps),
      channels(im2col.images.shape[4]),
      image_step(static_cast<uint32_t>(im2col.images.strides[1])) {
  const auto wrapped = [](int64_t number) { return static_cast<uint32_t>(number); };
  for (int i = 0; i < 2; ++i) {
    const Sliding& sliding = im2col.window[i];
    axes[i] = {wrapped(im2col.images.shape[2 + i]), wrapped(im2col.images.strides[2 + i]),
               wrapped(sliding.stride), wrapped(sliding.padding), wrapped(sliding.dilation)};
  }
}

}  // namespace cleat::internal::opencl
