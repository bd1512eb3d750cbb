#pragma once

#include "opencl/backend.h"
#include "opencl/gemm_kernel.h"

namespace cleat::internal::opencl {

// Multiplies ragged matrices of small integers, as A * transpose(B). Throws DeviceFailure unless
// the kernel builds and runs, and every element of the product is exact.
void CheckKernel(const Backend& backend, const GemmKernel& kernel, DType operands);

}  // namespace cleat::internal::opencl
