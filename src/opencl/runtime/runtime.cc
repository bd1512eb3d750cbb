#include "opencl/runtime/runtime.h"

#include "base/require.h"
#include "opencl/programs/program_build.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/loop_watch.h"

namespace cleat::internal::opencl {

std::shared_ptr<Runtime> Runtime::For(const PhysicalDevice& device) {
  static std::mutex mutex;
  // Never destroyed: by then the driver may be gone.
  static auto* runtimes = new std::unordered_map<cl_device_id, std::shared_ptr<Runtime>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Runtime>& runtime = (*runtimes)[device.id];
  if (!runtime) runtime = std::make_shared<Runtime>(device);
  return runtime;
}

Runtime::Runtime(const PhysicalDevice& device, cl_context adopted) : device_(device) {
  RequireNotForked();
  cl_int status = CL_SUCCESS;
  context_ = adopted != nullptr
                 ? cl::Context(adopted, /*retainObject=*/true)
                 : cl::Context(cl::Device(device.id, true), nullptr, nullptr, nullptr, &status);
  Check(status, "clCreateContext for " + device.name);
  service_queue_ = NewQueue();
}

cl::CommandQueue Runtime::NewQueue(bool profiling) const {
  RequireNotForked();
  cl_int status = CL_SUCCESS;
  cl::CommandQueue queue(context_, cl::Device(device_.id, true),
                         profiling ? CL_QUEUE_PROFILING_ENABLE : 0, &status);
  Check(status, "clCreateCommandQueue");
  return queue;
}

cl::Buffer Runtime::NewBuffer(size_t size, const void* contents) const {
  cl_int status = CL_SUCCESS;
  cl::Buffer buffer(context_, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, size,
                    const_cast<void*>(contents), &status);
  Check(status, "clCreateBuffer");
  ++buffers_made;
  return buffer;
}

CompiledKernel& Runtime::Kernel(bool with_ptx, const std::string& key, const char* name,
                                const std::function<ProgramSource()>& source,
                                const ProgramCache& cache) {
  std::unique_lock all_programs(mutex_);
  auto& programs = programs_[with_ptx ? 1 : 0];
  // A watch goes into one kernel of a program.
  Program& entry = device_.cuts_loops ? programs[key + '\n' + name] : programs[key];
  all_programs.unlock();

  const std::lock_guard lock(entry.mutex);
  for (const std::unique_ptr<CompiledKernel>& kernel : entry.kernels) {
    if (kernel->name == name) return *kernel;
  }
  RequireNotForked();
  if (!entry.build_failure.empty()) throw BuildFailure(entry.build_failure);
  if (entry.program() == nullptr) {
    ProgramSource text = source();
    entry.is_watched = device_.cuts_loops && AddLoopWatch(text, name);
    try {
      entry.program = BuildProgram(context_, device_, text, cache);
    } catch (const BuildFailure& error) {
      if (!text.is_users) entry.build_failure = error.what();
      throw;
    }
  }
  auto kernel = std::make_unique<CompiledKernel>();
  kernel->program = entry.program;
  kernel->name = name;
  cl_int status = CL_SUCCESS;
  kernel->shared = cl::Kernel(entry.program, name, &status);
  if (status == CL_INVALID_KERNEL_NAME) {
    Fail("Kernel: the source has no kernel \"{}\"; it has: {}", name,
         entry.program.getInfo<CL_PROGRAM_KERNEL_NAMES>());
  }
  Check(status, fmt::format("clCreateKernel for \"{}\"", name));
  kernel->is_watched = entry.is_watched;
  kernel->parameter_count = InfoOf<CL_KERNEL_NUM_ARGS>(kernel->shared) - (entry.is_watched ? 1 : 0);
  // Each kernel has its own limit, which can be far below the device's.
  Check(kernel->shared.getWorkGroupInfo(cl::Device(device_.id, true), CL_KERNEL_WORK_GROUP_SIZE,
                                        &kernel->max_group_size),
        "clGetKernelWorkGroupInfo");
  return *entry.kernels.emplace_back(std::move(kernel));
}

}  // namespace cleat::internal::opencl
