#include <algorithm>

#include "ir/op.h"

namespace cleat::internal {

void Visit(Gemm& op, const ViewVisitor& visit) {
  visit(op.a, Access::kRead);
  visit(op.b, Access::kRead);
  if (op.beta != 0) visit(op.c, Access::kRead);
  op.epilogue ? Visit(*op.epilogue, visit) : visit(op.c, Access::kWrite);
  if (op.row_sums) visit(*op.row_sums, Access::kWrite);
}

void ValidateRules(const Gemm& op) {
  Require(op.a.dtype == op.b.dtype && IsFloating(op.a.dtype),
          "{}: operands must have one floating-point type, got {} and {}", op.name, op.a, op.b);
  Require(IsFloating(op.c.dtype), "{}: a product of {} operands cannot be stored as {}", op.name,
          op.a.dtype, op.c.dtype);
  for (const View* operand : {&op.a, &op.b}) {
    RequireApart(op.name, op.c, *operand);
    if (op.row_sums) RequireApart(op.name, *op.row_sums, *operand);
  }
  if (op.row_sums) RequireApart(op.name, *op.row_sums, op.c);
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
