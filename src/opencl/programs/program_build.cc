#include "opencl/programs/program_build.h"

#include <algorithm>

#include "base/require.h"
#include "base/text.h"
#include "device/deferral/compiler_use.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

// This file calls the C functions where opencl.hpp would make further calls and drop their errors.
void Build(const cl::Program& program, const cl::Device& device, const ProgramSource& source) {
  const cl_int status =
      clBuildProgram(program(), 1, &device(), source.options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return;
  if (status == CL_OUT_OF_HOST_MEMORY || status == CL_OUT_OF_RESOURCES ||
      status == CL_MEM_OBJECT_ALLOCATION_FAILURE) {
    ThrowStatus(status, fmt::format("Building the OpenCL program \"{}\"", source.name));
  }
  const std::string log = program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device);
  const std::string message =
      fmt::format("The OpenCL program \"{}\" did not build: {}. The compiler's log:\n{}",
                  source.name, StatusName(status), Trim(log));
  // A compiler that runs out may report that like any error in the source.
  for (const char* sign : {"out of memory", "allocate memory", "memory allocation", "no space"}) {
    if (Lowercase(log).find(sign) != std::string::npos) throw DeviceFailure(message);
  }
  throw BuildFailure(message);
}

cl::Program FromBinary(const cl::Context& context, const cl::Device& device,
                       const ProgramSource& source, std::string_view binary) {
  cl_int status = CL_SUCCESS;
  cl::Program program(context, {device}, cl::Program::Binaries{{binary.begin(), binary.end()}},
                      nullptr, &status);
  Check(status, "clCreateProgramWithBinary");
  Build(program, device, source);
  return program;
}

// Empty if the driver gives none. An adopted context can have other devices, which have none.
std::string BinaryOf(const cl::Program& program) {
  const auto sizes = InfoOf<CL_PROGRAM_BINARY_SIZES>(program);
  std::vector<std::string> binaries;
  std::vector<char*> places;
  binaries.reserve(sizes.size());
  places.reserve(sizes.size());
  for (const size_t size : sizes) places.push_back(binaries.emplace_back(size, '\0').data());
  Check(clGetProgramInfo(program(), CL_PROGRAM_BINARIES, places.size() * sizeof(char*),
                         static_cast<void*>(places.data()), nullptr),
        "clGetProgramInfo");
  std::erase(binaries, "");
  return binaries.empty() ? "" : binaries[0];
}

}  // namespace

std::string CacheKey(const PhysicalDevice& device, const ProgramSource& source) {
  return fmt::format("{}\n{}\n{}\n{}\n{}", device.platform_version, device.name, device.driver,
                     source.options, source.text);
}

cl::Program BuildProgram(const cl::Context& context, const PhysicalDevice& device,
                         const ProgramSource& source, const ProgramCache& cache) {
  const cl::Device target(device.id, /*retainObject=*/true);
  const std::string key = CacheKey(device, source);
  // PoCL 3.1 can crash in giving a binary while another process builds the same program, as ranks
  // that start together would.
  std::optional<std::string> cached = cache.Find(key);
  if (!cached) CompilerUse::RequireAllowed();
  const std::unique_ptr<FileLock> reservation = cached ? nullptr : cache.Reserve(key);
  if (!cached) cached = cache.Find(key);
  if (cached) {
    try {
      return FromBinary(context, target, source, *cached);
    } catch (const Error& error) {
      Log(LogLevel::kInfo, "the driver refused the cached {}: {}", source.name, error.what());
    }
  }

  const CompilerUse compiler;
  Log(LogLevel::kInfo, "compiling {} for {}", source.name, device.name);
  cl_int status = CL_SUCCESS;
  cl::Program program(context, source.text, /*build=*/false, &status);
  Check(status, "clCreateProgramWithSource");
  Build(program, target, source);
  if (source.rewrite_binary != nullptr) {
    const std::string binary = source.rewrite_binary(BinaryOf(program));
    program = FromBinary(context, target, source, binary);
    cache.Store(key, binary);
  } else if (!cache.folder.empty()) {
    try {
      cache.Store(key, BinaryOf(program));
    } catch (const Error& error) {
      Log(LogLevel::kInfo, "{} is not cached: {}", source.name, error.what());
    }
  }
  return program;
}

}  // namespace cleat::internal::opencl
