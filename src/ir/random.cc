#include "ir/op.h"

namespace cleat::internal {

void Visit(Random& op, const ViewVisitor& visit) {
  Visit(op.map, visit);
  visit(op.state, Access::kRead);
  visit(op.state, Access::kWrite);
}

void ValidateRules(const Random& op) { ValidateRules(op.map); }

}  // namespace cleat::internal
