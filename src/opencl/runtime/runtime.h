#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "opencl/programs/kernel_parameters.h"
#include "opencl/programs/program_cache.h"
#include "opencl/programs/program_source.h"
#include "opencl/programs/verdicts.h"
#include "opencl/runtime/api.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

// Counts the buffers that this process has made or wrapped.
inline std::atomic<uint64_t> buffers_made = 0;

// A built kernel. Arguments live in the kernel object, so whoever sets them holds the mutex.
struct CompiledKernel {
  cl::Program program;
  std::string name;
  size_t max_group_size = 0;
  cl_uint parameter_count = 0;
  bool is_watched = false;  // Then it has one more, for loop_watch.h.
  // Of a user's kernel. Set once, under the mutex.
  std::optional<std::vector<KernelParameter>> parameters;
  cl_ulong own_local_bytes = 0;  // Without its arguments.
  std::mutex mutex;
  cl::Kernel shared;
  // Each further kernel object holds this, so that its use count counts them.
  std::shared_ptr<void> copies = std::make_shared<char>();

  // What `shared` holds, so that an argument that has not changed is not set again. That is known
  // only until a buffer is made, since it may get the handle of one that has gone.
  std::vector<std::byte> bound_bytes;
  std::vector<uint32_t> bound_sizes;
  uint64_t bound_at = 0;
};

// A context and the programs built in it. There is one for each physical device, and it lasts as
// long as the process, because CLBlast holds on to every context that it has seen. An adopted
// context gets its own.
class Runtime {
 public:
  static std::shared_ptr<Runtime> For(const PhysicalDevice& device);

  // Makes a context, unless it is given one.
  explicit Runtime(const PhysicalDevice& device, cl_context adopted = nullptr);

  const PhysicalDevice& device() const { return device_; }
  const cl::Context& context() const { return context_; }

  // For short blocking calls that must not wait behind a stream's work.
  const cl::CommandQueue& service_queue() const { return service_queue_; }

  cl::CommandQueue NewQueue(bool profiling = false) const;
  cl::Buffer NewBuffer(size_t size, const void* contents) const;

  bool was_forked() const { return device_.fork.was_forked(); }
  void RequireNotForked() const {
    if (was_forked()) RefuseOpenclAfterFork();
  }

  // `key` and `with_ptx` stand for the source, which is generated only if it has not been built
  // yet. If one of ours was refused, this throws the same BuildFailure without compiling again.
  CompiledKernel& Kernel(bool with_ptx, const std::string& key, const char* name,
                         const std::function<ProgramSource()>& source, const ProgramCache& cache);

  Verdicts& verdicts(bool with_ptx) { return verdicts_[with_ptx ? 1 : 0]; }

 private:
  struct Program {
    std::mutex mutex;  // Its own, so that a long compile holds up only those who need it.
    cl::Program program;
    bool is_watched = false;
    std::string build_failure;
    std::vector<std::unique_ptr<CompiledKernel>> kernels;
  };

  const PhysicalDevice device_;
  cl::Context context_;
  cl::CommandQueue service_queue_;

  std::mutex mutex_;
  std::array<std::unordered_map<std::string, Program>, 2> programs_;
  std::array<Verdicts, 2> verdicts_;
};

}  // namespace cleat::internal::opencl
