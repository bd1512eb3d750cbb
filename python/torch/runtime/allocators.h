// PyTorch's storages, over cleat's blocks.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <optional>

#include "cleat/device.h"

namespace cleat::glue {

c10::Allocator* DeviceAllocator();  // It allocates on the current device.
c10::Allocator* PinnedAllocator();

// Where the bytes of a storage on the device begin.
struct Location {
  Block* block;
  int64_t offset;
};
Location LocationOf(const c10::Storage& storage);

std::optional<Location> PinnedLocationOf(const void* data);  // Nothing for other memory.

// A storage over a block that the current device computes on, which keeps `owner` alive.
c10::Storage StorageOver(Block* block, std::shared_ptr<Device> owner);

// Gives the storage that many bytes, and keeps as many of its own as fit.
void ResizeStorage(const c10::Storage& storage, size_t size);

}  // namespace cleat::glue
