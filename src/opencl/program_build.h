#pragma once

#include "opencl/api.h"
#include "opencl/device_list.h"
#include "opencl/program_cache.h"
#include "opencl/program_source.h"

namespace cleat::internal::opencl {

// Throws DeviceFailure with the compiler's log.
cl::Program BuildProgram(const cl::Context& context, const PhysicalDevice& device,
                         const ProgramSource& source, const ProgramCache& cache);

}  // namespace cleat::internal::opencl
