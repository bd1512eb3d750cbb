#include "opencl/unfolding.h"

#include <bit>

namespace cleat::internal::opencl {

Divisor::Divisor(int64_t divisor)
    : value(static_cast<uint32_t>(divisor)), shift(std::bit_width(value - 1)) {
  multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1);
}

UnfoldingArgument::UnfoldingArgument(const Unfolding& unfolding)
    : positions_down(unfolding.positions[0]),
      positions_across(unfolding.positions[1]),
      taps_across(unfolding.window[1].taps),
      channels(unfolding.images.shape[4]),
      image_step(static_cast<uint32_t>(unfolding.images.strides[1])) {
  const auto wrapped = [](int64_t number) { return static_cast<uint32_t>(number); };
  for (int i = 0; i < 2; ++i) {
    const Sliding& sliding = unfolding.window[i];
    axes[i] = {wrapped(unfolding.images.shape[2 + i]), wrapped(unfolding.images.strides[2 + i]),
               wrapped(sliding.stride), wrapped(sliding.padding), wrapped(sliding.dilation)};
  }
}

}  // namespace cleat::internal::opencl
