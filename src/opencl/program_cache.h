// Builds programs, and keeps the driver's binaries on disk.
//
// A file's name is a hash of everything that decides its contents: source, options, device and
// driver. It holds a format tag, a hash of the binary, and the binary. Files appear by renaming, so
// processes can share a folder, and one that is damaged or refused is simply built again.
#pragma once

#include <filesystem>

#include "opencl/api.h"
#include "opencl/device_list.h"
#include "opencl/program_source.h"

namespace cleat::internal::opencl {

// An empty `folder` keeps nothing. Throws DeviceFailure with the compiler's log.
cl::Program BuildProgram(const cl::Context& context, const PhysicalDevice& device,
                         const ProgramSource& source, const std::filesystem::path& folder);

}  // namespace cleat::internal::opencl
