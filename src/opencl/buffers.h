#pragma once

#include <memory>

#include "cleat/block.h"
#include "memory/memory.h"

namespace cleat::internal::opencl {

class Runtime;

// Null if the driver has no memory.
std::unique_ptr<Memory> AllocateMemory(const std::shared_ptr<Runtime>& runtime, Place place,
                                       size_t size);

}  // namespace cleat::internal::opencl
