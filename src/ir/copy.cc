#include "ir/copy.h"

namespace cleat::internal {

void Copy::Visit(const ViewVisitor& visit) {
  visit(source, Access::kRead);
  if (gather) visit(*gather, Access::kRead);
  if (scatter) visit(*scatter, Access::kRead);
  visit(destination, Access::kWrite);
}

void Copy::Validate() const {
  const auto selected = [&](const View& side, const std::optional<View>& indices) {
    Shape shape = side.shape;
    if (!indices) return shape;
    Require(indices->rank() == 1 && !IsFloating(indices->dtype) && indices->dtype != DType::kBool,
            "{}: row indices must be a vector of integers, got {}", name, *indices);
    Require(side.rank() >= 1, "{}: a scalar has no rows to index", name);
    RequireApart(name, destination, *indices);
    shape[0] = indices->count();
    return shape;
  };
  const Shape from = selected(source, gather);
  const Shape to = selected(destination, scatter);
  Require(from == to, "{}: source and destination must have one shape{}, got {}{} and {}{}", name,
          has_indices() ? " once rows are selected" : "", source.dtype, from, destination.dtype,
          to);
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
