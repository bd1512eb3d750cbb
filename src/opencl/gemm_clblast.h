#pragma once

#include "opencl/backend.h"
#include "opencl/gemm_kernel.h"

namespace cleat::internal::opencl {

// For an op from StageGemm in f32 or f64, and a kernel of CLBlast's kind.
void AddClblast(const Gemm& staged, const GemmKernel& kernel, const Backend& backend, Plan& plan);

// The launch itself. Given no `scratch`, CLBlast allocates its own.
void EnqueueClblast(const Gemm& staged, const GemmKernel& kernel, const PhysicalDevice& device,
                    _cl_command_queue* queue, _cl_mem* scratch);

}  // namespace cleat::internal::opencl
