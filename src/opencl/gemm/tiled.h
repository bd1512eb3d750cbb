// Builds and calls our own product kernels, which share cl/gemm/tiled.cl.
#pragma once

#include <vector>

#include "opencl/gemm/kernel.h"
#include "opencl/programs/kernel_call.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {

// How a kernel reads an operand.
struct OperandAccess {
  bool is_k_major = true;  // Whether the elements along k are adjacent.
  bool unfolds = false;
  int run = 8;  // That one load takes. 1 for the kernels that do not care.
};

OperandAccess AccessTo(const Gemm& lowered, bool is_b, const GemmKernel& tile);

// How many vectors of four the partial sums of an op in `parts` take.
int64_t PartialVectors(const Gemm& lowered, int parts);

// The launches of an op from LowerGemm. `partials` may be null for one part, and `tensor_maps`
// unless it is wgmma. Throws DeviceFailure if the kernel does not build, or GroupTooLarge.
std::vector<KernelCall> BindTiled(const Backend& backend, const Gemm& lowered,
                                  const GemmMethod& method, _cl_mem* partials,
                                  _cl_mem* tensor_maps);

}  // namespace cleat::internal::opencl
