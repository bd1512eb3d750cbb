// Convolutions as Gemms with an implicit im2col: the kernel loads one operand from the images.
#pragma once

#include <functional>

#include "device/plan.h"

namespace cleat::internal {

struct Im2colRequirements {
  DType operands;
  int64_t granule;  // Channels come in aligned runs of so many.
  // For x's gradient, the weights are copied. That copy usually has k adjacent. With this it keeps
  // their direction, and is turned round so that taps across ascend, at a launch for each of those.
  bool wants_ascending_taps = false;
};

// Calls `multiply` with Gemms that have an epilogue, and a batch for each group. Adds the copies
// that they need to `plan`.
void LowerConv(const Conv& op, const Im2colRequirements& requirements, Plan& plan,
               const std::function<void(const Gemm&)>& multiply);

}  // namespace cleat::internal
