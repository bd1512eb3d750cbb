#pragma once

#include "ir/view.h"

namespace cleat::internal::cpu {

// Offset of the first element of the row-th run along the last axis, leaving out axis `skipped`.
inline int64_t RowOffset(const View& view, const Shape& shape, int64_t row, int skipped = -1) {
  int64_t offset = 0;
  for (int axis = shape.rank() - 2; axis >= 0; row /= shape[axis--]) {
    if (axis != skipped) offset += row % shape[axis] * view.strides[axis];
  }
  return offset;
}

}  // namespace cleat::internal::cpu
