#pragma once

#include "opencl/backend.h"
#include "opencl/gemm_kernel.h"

namespace cleat::internal::opencl {

// What one check vouches for.
struct CheckedKernel {
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const CheckedKernel&) const = default;

  GemmKernel kernel;
  DType operands;
  bool a_k_major = true;  // Whether the elements along k are adjacent.
  bool b_k_major = true;
};

// Multiplies matrices of small integers that end within a tile. Throws DeviceFailure unless the
// kernel builds and runs, and every element of the product is exact.
void CheckKernel(const Backend& backend, const CheckedKernel& checked);

}  // namespace cleat::internal::opencl
