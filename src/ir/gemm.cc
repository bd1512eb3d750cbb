#include "ir/gemm.h"

#include <algorithm>

namespace cleat::internal {

void Gemm::Visit(const ViewVisitor& visit) {
  visit(a, Access::kRead);
  visit(b, Access::kRead);
  if (beta != 0) visit(c, Access::kRead);
  epilogue ? epilogue->Visit(visit) : visit(c, Access::kWrite);
  if (row_sums) visit(*row_sums, Access::kWrite);
}

void Gemm::Validate() const {
  Require(a.dtype == b.dtype && IsFloating(a.dtype),
          "{}: operands must have one floating-point type, got {} and {}", name, a, b);
  Require(IsFloating(c.dtype), "{}: a product of {} operands cannot be stored as {}", name, a.dtype,
          c.dtype);
  for (const View* operand : {&a, &b}) {
    RequireApart(name, c, *operand);
    if (row_sums) RequireApart(name, *row_sums, *operand);
  }
  if (row_sums) RequireApart(name, *row_sums, c);
}

Map Gemm::Epilogue() const {
  if (epilogue) return *epilogue;
  Map map{Formula(name, sums, c.shape)};
  Expr value = map.formula.Append({Primitive::kAccumulator, sums});
  if (beta != 0) value = value + beta * map.formula.Input(c);
  map.Store(c, value);
  return map;
}

MatrixLayout LayoutOf(const View& matrix) {
  const int last = matrix.rank() - 1;
  for (const bool transposed : {false, true}) {
    const int along = transposed ? last - 1 : last;
    const int across = transposed ? last : last - 1;
    const int64_t width = std::max<int64_t>(matrix.shape[along], 1);
    // The stride of an axis with one element means nothing.
    const int64_t pitch = matrix.shape[across] == 1 ? width : matrix.strides[across];
    if ((width == 1 || matrix.strides[along] == 1) && pitch >= width) return {transposed, pitch};
  }
  return {};
}

}  // namespace cleat::internal
