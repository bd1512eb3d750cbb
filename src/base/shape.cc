#include "cleat/shape.h"

#include "base/require.h"

namespace cleat {

Shape::Shape(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

void Shape::RefuseAnotherAxis() { internal::Fail("Shape: a tensor has at most {} axes", kMaxRank); }

int64_t Shape::count() const {
  // Low enough that sizes in bytes, and sums of two of them, fit in 64 bits.
  constexpr int64_t kMaxCount = int64_t{1} << 59;
  int64_t product = 1;  // Of the sizes that are not 0, which also bounds every stride.
  bool empty = false;
  for (const int64_t size : *this) {
    internal::Require(size >= 0, "Shape: sizes must not be negative, got {}", *this);
    empty |= size == 0;
    if (size == 0) continue;
    internal::Require(!__builtin_mul_overflow(product, size, &product) && product <= kMaxCount,
                      "Shape: {} has more than 2^59 elements", *this);
  }
  return empty ? 0 : product;
}

std::string ToString(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

}  // namespace cleat
