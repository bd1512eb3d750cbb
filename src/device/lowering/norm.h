#pragma once

#include "device/plan.h"

namespace cleat::internal {

// Adds up `partials` [parts, 2, length] to give those of the weight's and the bias's gradients that
// the op asks for.
void AddParameterGradients(const Norm& op, const View& partials, Plan& plan);

}  // namespace cleat::internal
