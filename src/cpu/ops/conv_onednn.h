#pragma once

#include "device/plan.h"

namespace cleat::internal::cpu {

// For sums in f32. Returns false, with `plan` unchanged, if oneDNN has no sound kernel for the op.
bool TryOneDnn(Conv op, DType operands, int threads, Plan& plan);

}  // namespace cleat::internal::cpu
