#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "memory/timeline.h"

namespace cleat::internal {

// One allocation, which a subclass's destructor releases. Its history stays with it in the pool, so
// a block that reuses it is ordered behind the work on the one before, and freeing never waits.
struct Memory {
  Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory();

  const uint64_t id;  // Never repeats, unlike an address.
  size_t capacity = 0;
  size_t asked_for = 0;           // By the block that has it from a pool.
  uint64_t idle_since = 0;        // On the pool's own count.
  std::byte* host = nullptr;      // Null for device memory.
  void* buffer = nullptr;         // The driver's handle, for device memory.
  std::function<void()> release;  // Tells the owner of borrowed memory that it has it back.

  // Whether commands in a queue may ever have been given `host`.
  std::atomic<bool> known_to_queues = false;

  // Guarded by the tracking lock in access.cc.
  Ticket last_write;
  std::vector<Ticket> reads_since;  // At most one for each timeline.
};

// Takes the memory of a block that has gone, whether or not the work on it has ended.
class Recycler {
 public:
  virtual ~Recycler() = default;
  virtual void Recycle(std::unique_ptr<Memory> memory) noexcept = 0;
};

// Pageable memory, aligned for any vector load; null if there is none.
std::unique_ptr<Memory> AllocateHostMemory(size_t size);

std::unique_ptr<Memory> CallersMemory(const void* data, size_t size);

}  // namespace cleat::internal
