#include "ir/op.h"

namespace cleat::internal {

void Visit(Copy& op, const ViewVisitor& visit) {
  visit(op.source, Access::kRead);
  if (op.gather) visit(*op.gather, Access::kRead);
  if (op.scatter) visit(*op.scatter, Access::kRead);
  visit(op.destination, Access::kWrite);
}

void ValidateRules(const Copy& op) {
  const auto selected = [&](const View& side, const std::optional<View>& indices) {
    Shape shape = side.shape;
    if (!indices) return shape;
    Require(indices->rank() == 1 && !IsFloating(indices->dtype) && indices->dtype != DType::kBool,
            "{}: row indices must be a vector of integers, got {}", op.name, *indices);
    Require(side.rank() >= 1, "{}: a scalar has no rows to index", op.name);
    RequireApart(op.name, op.destination, *indices);
    shape[0] = indices->count();
    return shape;
  };
  const Shape from = selected(op.source, op.gather);
  const Shape to = selected(op.destination, op.scatter);
  Require(from == to, "{}: source and destination must have one shape{}, got {}{} and {}{}",
          op.name, op.has_indices() ? " once rows are selected" : "", op.source.dtype, from,
          op.destination.dtype, to);
}

Shape Copy::domain() const {
  Shape shape = source.shape;
  if (gather) shape[0] = gather->count();
  return shape;
}

bool Copy::IsPlain() const {
  return !has_indices() && destination.dtype == source.dtype && destination.IsPacked() &&
         source.IsPacked();
}

}  // namespace cleat::internal
