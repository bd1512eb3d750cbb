#include "base/axes.h"

#include <algorithm>

#include "base/require.h"

namespace cleat::internal {

int NormalizeAxis(std::string_view op, int64_t axis, int rank) {
  Require<OutOfRange>(axis >= -rank && axis < rank, "{}: a tensor with {} axes has no axis {}", op,
                      rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape BroadcastShapes(std::string_view op, const Shape& a, const Shape& b) {
  if (a.rank() == 0) return b;
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = result[axis + result.rank() - shorter.rank()];
    Require(size == shorter[axis] || size == 1 || shorter[axis] == 1,
            "{}: shapes must be equal or 1 on each axis, from the last, got {} and {}", op, a, b);
    if (size == 1) size = shorter[axis];
  }
  return result;
}

Strides PackedStrides(const Shape& shape) {
  Strides strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace cleat::internal
