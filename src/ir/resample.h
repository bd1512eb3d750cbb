#pragma once

#include <array>

#include "ir/view.h"

namespace cleat::internal {

// Along one axis, y[j] is the sum over t of weights[j][t] * x[firsts[j] + t]: a product with a
// banded matrix. Where a weight is 0, x is not read, and need not be there. x and y are not empty,
// and have the weights' type, f32 or f64.
struct Resample {
  static constexpr std::string_view kKind = "resample";

  void Visit(const ViewVisitor& visit);
  void Validate() const { RequireApart(name, y, x); }

  int64_t taps() const { return weights.shape[1]; }

  // Over y's elements in the order of its memory, with few axes: y, the start of x's line, the
  // first source, and the first weight.
  std::array<View, 4> Operands() const;

  std::string_view name;
  int axis;
  View x;
  View y;
  View firsts;  // i64. It is packed, as the weights are.
  View weights;
};

}  // namespace cleat::internal
