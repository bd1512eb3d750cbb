#pragma once

#include <memory>

#include "cleat/block.h"
#include "memory/memory.h"

struct _cl_mem;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat::internal::opencl {

class Runtime;

// Null if the driver has no memory.
std::unique_ptr<Memory> AllocateMemory(const std::shared_ptr<Runtime>& runtime, Place place,
                                       size_t size);

// Holds a reference to the caller's buffer. Throws InvalidArgument if it is another context's.
std::unique_ptr<Memory> WrapMemory(const std::shared_ptr<Runtime>& runtime, _cl_mem* buffer);

// Whether pinned or device memory belongs to this runtime's context.
bool IsOf(const Runtime& runtime, const Memory& memory);

// Copies to or from idle device memory of any runtime, outside its streams.
void TransferBlocking(const Memory& memory, size_t offset, void* host, size_t size, bool is_upload);

}  // namespace cleat::internal::opencl
