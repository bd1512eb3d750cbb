#include "ir/op.h"

namespace cleat::internal {

void Visit(ChannelSums& op, const ViewVisitor& visit) {
  visit(op.x, Access::kRead);
  if (op.gradient) {
    visit(op.gradient->dy, Access::kRead);
    visit(op.gradient->mean, Access::kRead);
  }
  visit(op.first, Access::kWrite);
  visit(op.second, Access::kWrite);
}

void ValidateRules(const ChannelSums& op) {
  Require<Unsupported>(op.rows() <= kMostImageElements && op.channels() <= kMostImageElements,
                       "{}: takes at most 2^31 - 1024 channels, and values in each, got {} and {}",
                       op.name, op.channels(), op.rows());
}

}  // namespace cleat::internal
