#pragma once

#include "opencl/programs/program_cache.h"
#include "opencl/programs/program_source.h"
#include "opencl/runtime/api.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

// All that decides what a program's binary holds.
std::string CacheKey(const PhysicalDevice& device, const ProgramSource& source);

// Throws BuildFailure, with the compiler's log, if the source is refused.
cl::Program BuildProgram(const cl::Context& context, const PhysicalDevice& device,
                         const ProgramSource& source, const ProgramCache& cache);

}  // namespace cleat::internal::opencl
