#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "device/plan.h"
#include "opencl/device_list.h"
#include "opencl/program_source.h"

struct _cl_mem;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat::internal {
struct DeviceSetup;
}  // namespace cleat::internal

namespace cleat::internal::opencl {

class FaultBuffer;
class Runtime;
class TensorCores;
struct CompiledKernel;

// What one OpenclDevice prepares its ops with.
struct Backend {
  enum class GemmChoice { kAuto, kClblast, kTensorCores };

  explicit Backend(const DeviceSpec& spec);
  ~Backend();

  // As Runtime::Kernel.
  CompiledKernel& Kernel(const std::string& key, const char* name,
                         const std::function<ProgramSource()>& source) const;

  // The start of a program that computes in `arithmetic`, up to and including storage.cl.
  ProgramSource NewProgram(std::string_view name, DType arithmetic) const;

  std::unique_ptr<DeviceSetup> setup;
  const PhysicalDevice& device;
  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<FaultBuffer> faults;
  std::unique_ptr<TensorCores> tensor_cores;
  std::filesystem::path program_cache;
  GemmChoice gemm = GemmChoice::kAuto;
  bool allow_tf32 = false;
};

inline _cl_mem* BufferOf(const View& view) {
  return static_cast<_cl_mem*>(view.block->memory().buffer);
}

// OpenCL C's name for a type that it can compute in or index with.
std::string_view ClTypeName(DType dtype);

// How OpenCL does each op. Each function is in the file that has its op's name.
void Prepare(const Copy& op, const Backend& backend, Plan& plan);
void Prepare(Map op, const Backend& backend, Plan& plan);
void Prepare(Random op, const Backend& backend, Plan& plan);
void Prepare(Reduce op, const Backend& backend, Plan& plan);
void Prepare(const Gemm& op, const Backend& backend, Plan& plan);
void Prepare(const CrossEntropy& op, const Backend& backend, Plan& plan);

}  // namespace cleat::internal::opencl
