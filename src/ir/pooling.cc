#include "ir/pooling.h"

namespace cleat::internal {

void Pooling::Visit(const ViewVisitor& visit) {
  visit(backward ? y : x, Access::kRead);
  if (winners) visit(*winners, backward ? Access::kRead : Access::kWrite);
  epilogue ? epilogue->Visit(visit) : visit(backward ? x : y, Access::kWrite);
}

void Pooling::Validate() const {
  Require(IsFloating(result().dtype), "{}: the result cannot be stored as {}", name,
          result().dtype);
  RequireImageFits(name, x);
  RequireImageFits(name, y);
  RequireApart(name, result(), source());
}

}  // namespace cleat::internal
