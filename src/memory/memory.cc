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

std::unique_ptr<Memory> AllocateHostMemory(size_t size) {
  auto memory = std::make_unique<HostMemory>();
  memory->host = static_cast<std::byte*>(os::AllocateAligned(size));
  if (memory->host == nullptr) return nullptr;
  return memory;
}

}  // namespace cleat::internal
