#include "ir/random.h"

namespace cleat::internal {

void Random::Visit(const ViewVisitor& visit) {
  map.Visit(visit);
  if (!state) return;
  visit(*state, Access::kRead);
  visit(*state, Access::kWrite);
}

void Random::Validate() const { map.Validate(); }

}  // namespace cleat::internal
