#include "opencl/program_cache.h"

#include <xxhash.h>

#include <atomic>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/os.h"
#include "base/require.h"
#include "base/text.h"

namespace cleat::internal::opencl {
namespace {

namespace fs = std::filesystem;

std::string Hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string HeaderFor(std::string_view binary) { return "cleat program 1 " + Hash(binary); }

std::optional<std::string> ReadBinary(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string header;
  if (!std::getline(file, header)) return std::nullopt;
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string binary = rest.str();
  if (header != HeaderFor(binary)) return std::nullopt;
  return binary;
}

void WriteBinary(const fs::path& path, std::string_view binary) {
  static std::atomic<bool> warned = false;
  try {
    os::FileDraft file(path);
    file.Write(HeaderFor(binary) + "\n");
    file.Write(binary);
    file.Commit();
  } catch (const Error&) {
    if (warned.exchange(true)) return;
    Log(LogLevel::kWarning,
        "cannot write to the program cache {}, so kernels are compiled on every run; set "
        "`program_cache` in the spec",
        path.parent_path().string());
  }
}

void Build(const cl::Program& program, const cl::Device& device, const std::string& name,
           const std::string& options) {
  const cl_int status = program.build({device}, options.c_str());
  if (status == CL_SUCCESS) return;
  Fail<DeviceFailure>("The OpenCL program \"{}\" did not build: {}. The compiler's log:\n{}", name,
                      StatusName(status), Trim(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device)));
}

cl::Program FromBinary(const cl::Context& context, const cl::Device& device,
                       const std::string& name, const std::string& options,
                       std::string_view binary) {
  cl_int status = CL_SUCCESS;
  cl::Program program(context, {device}, cl::Program::Binaries{{binary.begin(), binary.end()}},
                      nullptr, &status);
  Check(status, "clCreateProgramWithBinary");
  Build(program, device, name, options);
  return program;
}

// Empty if the driver gives none.
std::string BinaryOf(const cl::Program& program) {
  for (const auto& binary : program.getInfo<CL_PROGRAM_BINARIES>()) {
    if (!binary.empty()) return {binary.begin(), binary.end()};
  }
  return {};
}

}  // namespace

cl::Program BuildProgram(const cl::Context& context, const PhysicalDevice& device,
                         const ProgramSource& source, const fs::path& folder) {
  const cl::Device target(device.id, /*retainObject=*/true);
  const fs::path path =
      folder /
      Hash(Join({device.platform_version, device.name, device.driver, source.options, source.text},
                "\n"));
  if (const auto binary = folder.empty() ? std::nullopt : ReadBinary(path)) {
    try {
      return FromBinary(context, target, source.name, source.options, *binary);
    } catch (const DeviceFailure& error) {
      Log(LogLevel::kInfo, "the driver refused {}: {}", path.string(), error.what());
    }
  }

  Log(LogLevel::kInfo, "compiling {} for {}", source.name, device.name);
  cl_int status = CL_SUCCESS;
  cl::Program program(context, source.text, /*build=*/false, &status);
  Check(status, "clCreateProgramWithSource");
  Build(program, target, source.name, source.options);
  if (folder.empty() && source.rewrite_binary == nullptr) return program;

  std::string binary = BinaryOf(program);
  if (source.rewrite_binary != nullptr) {
    binary = source.rewrite_binary(std::move(binary));
    program = FromBinary(context, target, source.name, source.options, binary);
  }
  if (!folder.empty() && !binary.empty()) WriteBinary(path, binary);
  return program;
}

}  // namespace cleat::internal::opencl
