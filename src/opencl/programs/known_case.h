// What the checks of kernels are made of. They work outside the pool and the streams, on the
// runtime's service queue, since the caller may be in the middle of using those.
#pragma once

#include <vector>

#include "ir/window.h"
#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

using Values = std::vector<double>;

// An offset, in elements, that suits every kernel's vectors.
inline constexpr int64_t kAlignedOffset = 64;

// From -3 to 3, so that every type holds them, and their sums are exact.
Values SmallIntegers(int64_t count, unsigned seed);

// A view in a buffer of its own. What it is not given, and what lies between, is NaN.
class KnownTensor {
 public:
  // `layout` needs no block. `values` are in its row-major order.
  KnownTensor(const Backend& backend, View layout, const Values& values = {});
  KnownTensor(const Backend& backend, DType dtype, const Shape& shape, const Values& values = {})
      : KnownTensor(backend, View::Packed(nullptr, dtype, shape, kAlignedOffset), values) {}

  const View& view() const { return view_; }

  Values Read() const;

  // As ExpectValues, with `expected` rounded to the view's type.
  void Expect(std::string_view what, const Values& expected, double tolerance = 0) const;

 private:
  View view_;
  BlockHandle block_;
};

// Throws LastingFailure, which names `what`, unless they agree to that share of the largest.
void ExpectValues(std::string_view what, const Values& actual, const Values& expected,
                  double tolerance = 0);

void RunOnServiceQueue(const Backend& backend, KernelCall call);

// For each row and column of the im2col matrix of packed images [images, height, width, channels],
// the element's index, or -1 if it lies outside.
std::vector<int64_t> Im2colIndices(const Shape& images, const Window& window,
                                   std::array<int64_t, 2> positions);

}  // namespace cleat::internal::opencl
