// The kernels that a search chooses from.
#pragma once

#include "tune/findings.h"

namespace cleat::command {

// Every kernel of the family, with parameters from a ladder of likely values, that fits the device.
std::vector<GemmKernel> KernelsOf(Family family, DType operands,
                                  const internal::opencl::PhysicalDevice& device);

// Where to start in a family that has not been tried.
GemmKernel SeedOf(Family family, DType operands, const internal::opencl::PhysicalDevice& device);

// In doublings of their parameters.
double Distance(const GemmKernel& a, const GemmKernel& b);

}  // namespace cleat::command
