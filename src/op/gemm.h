#pragma once

#include "op/view.h"

namespace cleat::internal {

// c = alpha * a * b + beta * c, for a[m, k], b[k, n] and c[m, n] with any strides. A factor of 0
// means that its operands are not read. a and b have one floating-point type. Sums are kept in f64
// for f64 and in f32 for the rest, and c has the operands' type or that of the sums.
struct Gemm {
  static constexpr std::string_view kKind = "gemm";

  int64_t m() const { return c.shape[0]; }
  int64_t n() const { return c.shape[1]; }
  int64_t k() const { return a.shape[1]; }

  std::string_view name;
  View a;
  View b;
  View c;
  double alpha = 1;
  double beta = 0;
};

// [m, n]. Throws unless the operands are [m, k] and [k, n].
Shape ProductShape(std::string_view op, const View& a, const View& b);

// A matrix as BLAS takes it: rows `pitch` elements apart, or columns if it is transposed.
struct MatrixLayout {
  bool transposed = false;
  int64_t pitch = 0;  // 0 if the strides fit neither way.
};
MatrixLayout LayoutOf(const View& matrix);

}  // namespace cleat::internal
