// Gemms of up to 16 rows, which only have to read B as fast as the memory gives it. No rating of
// multiply-adds describes that, so their kernels are chosen by rule, and are in no tuning table.
#pragma once

#include <vector>

#include "opencl/gemm/cost.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

// The best first. Empty if the problem is not of that kind.
std::vector<GemmMethod> MethodsForFewRows(const GemmProblem& problem, const PhysicalDevice& device);

}  // namespace cleat::internal::opencl
