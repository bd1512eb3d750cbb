// Builds and calls our own product kernels, which share cl/gemm_tiled.cl.
#pragma once

#include <vector>

#include "cleat/error.h"
#include "opencl/gemm_kernel.h"
#include "opencl/kernel_call.h"

namespace cleat::internal::opencl {

// A kernel needs a larger work-group than the device gives it, which is a limit and no fault.
class GroupTooLarge : public DeviceFailure {
 public:
  using DeviceFailure::DeviceFailure;
};

// How many vectors of four the partial sums of an op in `parts` take.
int64_t PartialVectors(const Gemm& staged, int parts);

// The launches of an op from StageGemm. `partials` may be null for one part, and `tensor_maps`
// unless it is wgmma. Throws DeviceFailure if the kernel does not build, or GroupTooLarge.
std::vector<KernelCall> BindTiled(const Backend& backend, const Gemm& staged,
                                  const GemmMethod& method, _cl_mem* partials,
                                  _cl_mem* tensor_maps);

}  // namespace cleat::internal::opencl
