#pragma once

#include <functional>

#include "opencl/tuning/findings.h"
#include "opencl/tuning/tasks.h"

namespace cleat::internal::opencl {

// The combinations of the family's ladders that are well-formed.
std::vector<GemmKernel> CandidatesOf(const GemmFamily& family, DType operands);

// Times the methods in use, then the other kernels that the tables know, and then climbs from the
// best of each family. Calls `publish` after every step. No step starts once `is_over` gives true,
// but one can take seconds.
void SearchKernels(OpenclDevice& device, const SearchTask& task,
                   const std::function<bool()>& is_over,
                   const std::function<void(const Findings&)>& publish);

}  // namespace cleat::internal::opencl
