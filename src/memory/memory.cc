#include "memory/memory.h"

#include <atomic>
#include <cstdlib>

#include "base/os.h"

namespace cleat::internal {
namespace {

std::atomic<uint64_t> next_id = 1;

struct HostMemory final : Memory {
  ~HostMemory() override { std::free(host); }
};

}  // namespace

Memory::Memory() : id(next_id++) {}

Memory::~Memory() {
  if (release) release();
}

std::unique_ptr<Memory> CallersMemory(const void* data, size_t size) {
  auto memory = std::make_unique<Memory>();
  memory->capacity = size;
  memory->host = static_cast<std::byte*>(const_cast<void*>(data));
  return memory;
}

std::unique_ptr<Memory> AllocateHostMemory(size_t size) {
  auto memory = std::make_unique<HostMemory>();
  memory->host = static_cast<std::byte*>(os::AllocateAligned(size));
  if (memory->host == nullptr) return nullptr;
  return memory;
}

}  // namespace cleat::internal
