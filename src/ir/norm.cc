#include "ir/norm.h"

namespace cleat::internal {

void Norm::Visit(const ViewVisitor& visit) {
  if (addends) {
    for (View& addend : *addends) visit(addend, Access::kRead);
  }
  visit(x, addends ? Access::kWrite : Access::kRead);
  if (mean) visit(*mean, gradient ? Access::kRead : Access::kWrite);
  visit(rstd, gradient ? Access::kRead : Access::kWrite);
  epilogue->Visit(visit);
  if (!gradient) return;
  visit(gradient->dy, Access::kRead);
  if (gradient->weight) visit(*gradient->weight, Access::kRead);
  if (gradient->by_weight) visit(*gradient->by_weight, Access::kWrite);
  if (gradient->by_bias) visit(*gradient->by_bias, Access::kWrite);
}

void Norm::Validate() const {
  Require<Unsupported>(length() <= 1 << 30,
                       "{}: the last axis may have at most 2^30 elements, got {}", name, length());
}

}  // namespace cleat::internal
