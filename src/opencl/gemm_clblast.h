#pragma once

#include "opencl/backend.h"

namespace cleat::internal::opencl {

// Works on every device. 16-bit operands are multiplied as f32 copies.
void PrepareWithClblast(const Gemm& op, const Backend& backend, Plan& plan);

// Replaces CLBlast's tuning for the device if it is of a kind that gives wrong numbers.
void RepairClblastTuning(const PhysicalDevice& device, DType dtype);

}  // namespace cleat::internal::opencl
