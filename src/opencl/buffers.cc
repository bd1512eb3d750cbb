#include "opencl/buffers.h"

#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

// A buffer. OpenCL has no call for pinned memory; drivers give it as a host-allocated buffer that
// stays mapped.
struct BufferMemory final : Memory {
  ~BufferMemory() override {
    if (host == nullptr || runtime->was_forked()) return;
    runtime->service_queue().enqueueUnmapMemObject(handle, host);
    runtime->service_queue().finish();
  }

  std::shared_ptr<Runtime> runtime;
  cl::Buffer handle;
};

bool IsOutOfMemory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY || status == CL_MAP_FAILURE;
}

}  // namespace

std::unique_ptr<Memory> AllocateMemory(const std::shared_ptr<Runtime>& runtime, Place place,
                                       size_t size) {
  if (place == Place::kHost) return AllocateHostMemory(size);
  runtime->RequireNotForked();
  const bool pinned = place == Place::kPinned;
  auto memory = std::make_unique<BufferMemory>();
  memory->runtime = runtime;
  cl_int status = CL_SUCCESS;
  memory->handle =
      cl::Buffer(runtime->context(), CL_MEM_READ_WRITE | (pinned ? CL_MEM_ALLOC_HOST_PTR : 0), size,
                 nullptr, &status);
  if (status == CL_SUCCESS && pinned) {
    memory->host = static_cast<std::byte*>(runtime->service_queue().enqueueMapBuffer(
        memory->handle, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, nullptr, nullptr, &status));
  }
  if (IsOutOfMemory(status)) return nullptr;
  Check(status, "Allocating a buffer");
  if (!pinned) memory->buffer = memory->handle();
  return memory;
}

}  // namespace cleat::internal::opencl
