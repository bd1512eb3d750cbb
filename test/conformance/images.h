// What the cases for convolution, pooling and batch norm share.
#pragma once

#include <array>

#include "conformance/harness.h"

namespace cleat::test {

struct ImageLayout {
  Layout layout = Layout::kAligned;
  bool channels_last = true;  // Whether `layout` is that of the tensor with axis 1 at the end.
};

// A Guarded in such a layout. Values are in the row-major order of its shape all the same.
class GuardedImages {
 public:
  GuardedImages(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype,
                ImageLayout layout, const Values& values = {});

  Values Read() const;

  Tensor tensor;

 private:
  int64_t StoredAt(int64_t index) const;

  Shape shape_;
  bool channels_last_;
  Guarded guarded_;
};

// Sums, each with the sum of its terms' magnitudes, which bounds its rounding error.
struct Sums {
  explicit Sums(int64_t count) : values(count), magnitudes(count) {}

  void Add(int64_t index, double term) {
    values[index] += term;
    magnitudes[index] += std::abs(term);
  }

  Values values;
  Values magnitudes;
};

// Within `error` of the magnitudes, and then a rounding to `stored`.
testing::AssertionResult AreNear(const Values& actual, const Sums& expected, double error,
                                 DType stored);

// The coordinates of a row-major index.
std::array<int64_t, 4> PlaceOf(int64_t index, const Shape& shape);
int64_t IndexOf(const std::array<int64_t, 4>& place, const Shape& shape);

}  // namespace cleat::test
