#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "device/lane.h"
#include "device/plan.h"
#include "opencl/programs/program_cache.h"
#include "opencl/programs/program_source.h"
#include "opencl/runtime/device_list.h"

struct _cl_mem;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat {
class OpenclDevice;
}  // namespace cleat

namespace cleat::internal {
struct DeviceSetup;
}  // namespace cleat::internal

namespace cleat::internal::opencl {

class FaultBuffer;
class GemmDispatcher;
class Runtime;
struct CompiledKernel;

struct TransferSettings {
  int workers = 1;
  size_t chunk_bytes = 0;
  bool maps = false;
};

// What one OpenclDevice prepares its ops with.
struct Backend {
  static const Backend& Of(const OpenclDevice& device);

  // With a `queue`, in that queue's context and on its device.
  explicit Backend(const DeviceSpec& spec, _cl_command_queue* queue = nullptr);
  ~Backend();

  // As Runtime::Kernel. By reference, since a std::function would copy `source` to the heap.
  template <typename Source>
  CompiledKernel& Kernel(const std::string& key, const char* name, const Source& source) const {
    return FindKernel(key, name, std::cref(source));
  }
  CompiledKernel& FindKernel(const std::string& key, const char* name,
                             const std::function<ProgramSource()>& source) const;

  // As Verdicts::Failure, with the verdicts that hold for this device.
  std::string FailureOf(const std::string& key, const std::function<std::string()>& subject,
                        const std::function<void()>& check, bool is_quiet = false) const;

  // The start of a program that computes in `arithmetic`, up to and including programs/storage.cl.
  ProgramSource NewProgram(std::string_view name, DType arithmetic) const;

  std::unique_ptr<DeviceSetup> setup;
  const PhysicalDevice& device;
  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<FaultBuffer> faults;
  std::unique_ptr<GemmDispatcher> dispatcher;
  ProgramCache program_cache;
  bool uses_ptx = false;  // Whether kernels may have inline PTX.
  TransferSettings transfers;
  std::shared_ptr<_cl_command_queue> adopted_queue;       // The default stream, if not null.
  mutable std::atomic<uint64_t> prepared_attentions = 0;  // A bit for each kind.
};

inline _cl_mem* BufferOf(const View& view) {
  return static_cast<_cl_mem*>(view.block->memory().buffer);
}

// OpenCL C's name for a type that it can compute in or index with.
std::string_view ClTypeName(DType dtype);

void RequireTypeSupported(std::string_view op, DType dtype, const PhysicalDevice& device);

// How OpenCL does an op, which it may change meanwhile. The file in ops/ that has the op's name
// specialises this.
template <typename Kind>
void Prepare(Kind& op, const Backend& backend, Plan& plan);

// The Conv is not empty, and has no channel sums. It adds nothing, and gives false, if its kernel
// fails its check.
bool TryDepthwise(const Conv& op, const Backend& backend, Plan& plan);

// Calls `multiply` with the Gemms of a Conv that is not empty, and adds what they need to `plan`.
void LowerToGemms(Conv op, Plan& plan, const std::function<void(const Gemm&)>& multiply);

// Whether the device has had room for the kernels of such heads, in this type and direction.
bool HasPreparedLike(const Attention& op, const Backend& backend);

// A Copy with indices, all in the device's memory, whose views do not overlap.
void PrepareCopyRows(const Copy& op, const Backend& backend, Plan& plan);

}  // namespace cleat::internal::opencl
