#include "ir/softmax.h"

namespace cleat::internal {

void Softmax::Visit(const ViewVisitor& visit) {
  visit(x, Access::kRead);
  visit(y, Access::kWrite);
}

void Softmax::Validate() const {
  if (!AreIdentical(x, y)) RequireApart(name, y, x);
}

bool MakeRows(Softmax& softmax) {
  const Shape shape{softmax.rows(), softmax.length()};
  const std::optional<View> x = softmax.x.Reshaped(shape);
  const std::optional<View> y = softmax.y.Reshaped(shape);
  if (!x || !y || x->strides[1] != 1 || y->strides[1] != 1) return false;
  softmax.x = *x;
  softmax.y = *y;
  return true;
}

}  // namespace cleat::internal
