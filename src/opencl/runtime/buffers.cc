#include "opencl/runtime/buffers.h"

#include "base/require.h"
#include "opencl/runtime/exit.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

// A buffer. OpenCL has no call for pinned memory; drivers give it as a host-allocated buffer that
// stays mapped.
struct BufferMemory final : Memory {
  ~BufferMemory() override {
    AbandonIfExiting(handle);
    if (host == nullptr || handle() == nullptr || runtime->was_forked()) return;
    const cl_int unmapped = runtime->service_queue().enqueueUnmapMemObject(handle, host);
    const cl_int status = std::min(unmapped, runtime->service_queue().finish());
    if (status != CL_SUCCESS) Log(LogLevel::kInfo, "unmapping failed: {}", StatusName(status));
  }

  std::shared_ptr<Runtime> runtime;
  cl::Buffer handle;
};

bool IsOutOfMemory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY || status == CL_MAP_FAILURE;
}

// Most drivers find a buffer's memory at its first use. Here a failure still reaches the pool,
// which can make room.
cl_int Commit(const Runtime& runtime, const cl::Buffer& buffer) {
  cl::Event done;
  const cl_int status =
      runtime.service_queue().enqueueFillBuffer(buffer, cl_uchar{0}, 0, 1, nullptr, &done);
  return status == CL_SUCCESS ? WaitForOutcome(done) : status;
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
  if (status == CL_SUCCESS && !pinned) status = Commit(*runtime, memory->handle);
  if (IsOutOfMemory(status)) return nullptr;
  Check(status, "Allocating a buffer");
  ++buffers_made;
  if (!pinned) memory->buffer = memory->handle();
  return memory;
}

std::unique_ptr<Memory> WrapMemory(const std::shared_ptr<Runtime>& runtime, cl_mem buffer) {
  Require(buffer != nullptr, "WrapBuffer: the buffer is null");
  auto memory = std::make_unique<BufferMemory>();
  memory->runtime = runtime;
  memory->handle = cl::Buffer(buffer, /*retainObject=*/true);
  Require(InfoOf<CL_MEM_CONTEXT>(memory->handle)() == runtime->context()(),
          "WrapBuffer: the buffer belongs to another context than the device's");
  ++buffers_made;
  memory->buffer = buffer;
  memory->capacity = InfoOf<CL_MEM_SIZE>(memory->handle);
  return memory;
}

bool IsOf(const Runtime& runtime, const Memory& memory) {
  return static_cast<const BufferMemory&>(memory).runtime.get() == &runtime;
}

void TransferBlocking(const Memory& memory, size_t offset, void* host, size_t size,
                      bool is_upload) {
  if (size == 0) return;
  const auto& owned = static_cast<const BufferMemory&>(memory);
  const cl::CommandQueue& queue = owned.runtime->service_queue();
  cl::Event done;
  Check(is_upload
            ? queue.enqueueWriteBuffer(owned.handle, CL_TRUE, offset, size, host, nullptr, &done)
            : queue.enqueueReadBuffer(owned.handle, CL_TRUE, offset, size, host, nullptr, &done),
        "A copy between devices");
  Check(WaitForOutcome(done), "A copy between devices");
}

}  // namespace cleat::internal::opencl
