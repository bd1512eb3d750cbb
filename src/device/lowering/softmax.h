#pragma once

#include "device/plan.h"

namespace cleat::internal {

// Adds the op as two reductions and a Map, which suit any layout and any length of row.
void AddInPasses(const Softmax& op, Plan& plan);

}  // namespace cleat::internal
