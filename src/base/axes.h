// Rules for axes and shapes that every layer shares. `op` is for the error's message.
#pragma once

#include <string_view>

#include "cleat/shape.h"

namespace cleat::internal {

// `axis` in [0, rank), from one that may count from the end. Throws OutOfRange.
int NormalizeAxis(std::string_view op, int64_t axis, int rank);

// The shape that both broadcast to.
Shape BroadcastShapes(std::string_view op, const Shape& a, const Shape& b);

// Row-major with no gaps.
Strides PackedStrides(const Shape& shape);

}  // namespace cleat::internal
