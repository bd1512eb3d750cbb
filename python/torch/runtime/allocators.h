// PyTorch's storages, over cleat's blocks.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include "cleat/block.h"

namespace cleat::glue {

c10::Allocator* DeviceAllocator();  // It allocates on the current device.
c10::Allocator* PinnedAllocator();
bool IsPinned(const void* data);

// Where the bytes of a storage on the device begin.
struct Location {
  Block* block;
  int64_t offset;
};
Location LocationOf(const c10::Storage& storage);

// Gives the storage that many bytes, and keeps as many of its own as fit.
void ResizeStorage(const c10::Storage& storage, size_t size);

}  // namespace cleat::glue
