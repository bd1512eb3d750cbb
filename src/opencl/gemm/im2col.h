// The arguments of cl/programs/divisor.cl and cl/gemm/im2col.cl.
#pragma once

#include "ir/gemm.h"

namespace cleat::internal::opencl {

struct Divisor {
  explicit Divisor(int64_t divisor);  // From 1 to 2^31.

  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;
};

struct Im2colArgument {
  struct Axis {
    uint32_t size;
    uint32_t step;
    uint32_t stride;
    uint32_t padding;
    uint32_t dilation;
  };

  explicit Im2colArgument(const Im2col& im2col);

  Divisor positions_down;
  Divisor positions_across;
  Divisor taps_across;
  Divisor channels;
  std::array<Axis, 2> axes{};
  uint32_t image_step;
};

}  // namespace cleat::internal::opencl
