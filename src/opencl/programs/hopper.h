// Builds and launches the kernels that follow cl/nvidia/hopper.cl.
#pragma once

#include <span>

#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

// Includes cl/nvidia/warps.cl, with its parameters.
void IncludeWarps(ProgramSource& source, DType operands);

// The same, and then cl/nvidia/hopper.cl.
void IncludeHopper(ProgramSource& source, DType operands);

// No build option selects sm_90a, which wgmma and tensor maps need. But NVIDIA's program binary is
// PTX text, so this changes its target and uncomments the instructions. Throws DeviceFailure if the
// PTX is not as expected.
std::string RetargetToSm90a(std::string ptx);

// TMA loads through tensor maps, which describe matrices. These launch a call that lacks its last
// two arguments: a buffer of maps, and where in it those of `matrices` are. There are at most five,
// of one type, each [batches, heads, rows, adjacent columns] with all else aligned to 16 bytes.
void AddWithTensorMaps(KernelCall call, std::span<const View> matrices, std::string_view how,
                       const Backend& backend, Plan& plan);
void RunWithTensorMapsOnServiceQueue(KernelCall call, std::span<const View> matrices,
                                     const Backend& backend);

}  // namespace cleat::internal::opencl
