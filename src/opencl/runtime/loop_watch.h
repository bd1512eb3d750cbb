// Mesa's llvmpipe silently ends a work-item's loops after 65,535 turns in all. There, every kernel
// that has a loop finds out whether that happened to it, and its launch throws if so.
#pragma once

#include <functional>

#include "opencl/programs/program_source.h"
#include "opencl/runtime/api.h"

namespace cleat::internal::opencl {

// Gives the kernel a last parameter, for LaunchWatched. Returns false, with `source` unchanged, if
// there is nothing to watch. Throws Unsupported if the definition is hidden by a macro.
bool AddLoopWatch(ProgramSource& source, std::string_view kernel);

// Sets that parameter, calls `launch`, and waits. Throws Unsupported if loops were cut.
void LaunchWatched(cl_command_queue queue, cl_kernel kernel, cl_uint parameter,
                   std::string_view name, const std::function<void()>& launch);

}  // namespace cleat::internal::opencl
