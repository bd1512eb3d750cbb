#include "ir/op.h"

namespace cleat::internal {

void Visit(Pooling& op, const ViewVisitor& visit) {
  visit(op.backward ? op.y : op.x, Access::kRead);
  if (op.winners) visit(*op.winners, op.backward ? Access::kRead : Access::kWrite);
  op.epilogue ? Visit(*op.epilogue, visit) : visit(op.backward ? op.x : op.y, Access::kWrite);
}

void ValidateRules(const Pooling& op) {
  Require(IsFloating(op.result().dtype), "{}: the result cannot be stored as {}", op.name,
          op.result().dtype);
  RequireImageFits(op.name, op.x);
  RequireImageFits(op.name, op.y);
  RequireApart(op.name, op.result(), op.source());
}

}  // namespace cleat::internal
