#pragma once

#include "device/plan.h"

namespace cleat::internal::cpu {

// How the CPU does an op, which it may change meanwhile. For each but Gemm and Conv, which follow
// the spec's provider, the file in ops/ that has the op's name specialises this.
template <typename Kind>
void Prepare(Kind& op, int threads, Plan& plan);

}  // namespace cleat::internal::cpu
