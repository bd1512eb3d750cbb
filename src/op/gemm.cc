#include <algorithm>

#include "op/op.h"

namespace cleat::internal {

void Visit(const Gemm& op, const ViewVisitor& visit) {
  visit(op.a, Access::kRead);
  visit(op.b, Access::kRead);
  if (op.beta != 0) visit(op.c, Access::kRead);
  visit(op.c, Access::kWrite);
}

Shape ProductShape(std::string_view op, const View& a, const View& b) {
  Require(a.rank() == 2 && b.rank() == 2 && a.shape[1] == b.shape[0],
          "{}: operands must be [m, k] and [k, n], got {} and {}", op, a.shape, b.shape);
  return {a.shape[0], b.shape[1]};
}

void ValidateRules(const Gemm& op) {
  Require(op.a.dtype == op.b.dtype && IsFloating(op.a.dtype),
          "{}: operands must have one floating-point type, got {} and {}", op.name, op.a, op.b);
  const Shape expected = ProductShape(op.name, op.a, op.b);
  Require(op.c.shape == expected, "{}: the output must have shape {}, got {}", op.name, expected,
          op.c.shape);
  Require(op.c.dtype == op.a.dtype || op.c.dtype == ArithmeticFor(op.a.dtype),
          "{}: a product of {} operands cannot be stored as {}", op.name, op.a.dtype, op.c.dtype);
  RequireApart(op.name, op.c, op.a);
  RequireApart(op.name, op.c, op.b);
}

MatrixLayout LayoutOf(const View& matrix) {
  for (const int along : {1, 0}) {
    const int across = 1 - along;
    const int64_t width = std::max<int64_t>(matrix.shape[along], 1);
    // The stride of an axis with one element means nothing.
    const int64_t pitch = matrix.shape[across] == 1 ? width : matrix.strides[across];
    if ((width == 1 || matrix.strides[along] == 1) && pitch >= width) return {along == 0, pitch};
  }
  return {};
}

}  // namespace cleat::internal
