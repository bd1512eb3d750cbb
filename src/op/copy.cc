#include "op/op.h"

namespace cleat::internal {

void Visit(const Copy& op, const ViewVisitor& visit) {
  visit(op.source, Access::kRead);
  visit(op.destination, Access::kWrite);
}

void ValidateRules(const Copy& op) {
  Require(op.destination.shape == op.source.shape,
          "{}: source and destination must have one shape, got {} and {}", op.name, op.source,
          op.destination);
}

bool Copy::IsPlain() const {
  return destination.dtype == source.dtype && destination.IsPacked() && source.IsPacked();
}

}  // namespace cleat::internal
