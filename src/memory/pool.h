// The cache between blocks and a driver. A device has one for each place that it allocates in.
//
// Requests are rounded up to one of 16 sizes per doubling, and take the smallest idle allocation
// that is at most a quarter larger. Allocations are never split, because OpenCL's sub-buffers have
// alignment rules that differ between drivers.
//
// A pool holds at most twice the most that its blocks have needed at once, plus 64 MiB. Near that
// bound, a request takes an allocation of up to twice its size. If there is none, room is made:
// first an idle one goes that the new one can stand in for, which lets a step of rising sizes
// settle, and then those that have been idle for longest. The same happens when a request would
// pass the limit, or the driver refuses it.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/fork.h"
#include "memory/block_impl.h"

namespace cleat::internal {

class Pool final : public Recycler, public std::enable_shared_from_this<Pool> {
 public:
  // Returns null if the driver has no memory.
  using Allocator = std::function<std::unique_ptr<Memory>(size_t)>;

  struct Settings {
    Place place = Place::kHost;
    size_t limit = 0;
    size_t largest_block = 0;
    const void* address_space = nullptr;
  };

  struct Counters {
    size_t in_use = 0;
    size_t cached = 0;
    size_t peak = 0;
    uint64_t driver_calls = 0;
    size_t recent_peak = 0;
  };

  Pool(const Settings& settings, Allocator allocate);

  // Both throw OutOfMemory.
  BlockHandle NewBlock(size_t size);
  std::unique_ptr<Memory> Acquire(size_t size);

  void Recycle(std::unique_ptr<Memory> memory) noexcept override;

  // For blocks that take their memory later. With the promises, the pool can still say at once
  // whether that will be within its limit.
  void Promise(size_t size) { claimed_.fetch_add(size, std::memory_order_relaxed); }
  void EndPromise(size_t size) { claimed_.fetch_sub(size, std::memory_order_relaxed); }
  bool HasRoomToPromise(size_t size) const;

  // Releases the cache, once the work on it has ended. Returns whether there was any.
  bool Trim() noexcept;

  // Trims, and caches nothing from now on: for blocks that outlive their device.
  void Close() noexcept;

  const Settings& settings() const { return settings_; }
  Counters counters() const;  // What is promised counts as in use.
  void ResetRecentPeak();

  // A forked child takes none of a device's locks.
  bool is_inherited() const { return settings_.place == Place::kDevice && fork_.was_forked(); }
  void RequireNotInherited() const {
    if (is_inherited()) RefuseOpenclAfterFork();
  }

  std::shared_ptr<Backlog> backlog;  // Of the ops on its blocks. Set once, by the Engine.

 private:
  // By capacity, and then in the order in which equals are handed out.
  using Cache = std::map<std::pair<size_t, uint64_t>, std::unique_ptr<Memory>>;

  std::unique_ptr<Memory> TakeCached(size_t size, size_t rounded);
  std::unique_ptr<Memory> AllocateWithinLimit(size_t size, size_t capacity);
  bool ReleaseCached(size_t new_size) noexcept;  // One, to make room for that size, or 0.

  // With mutex_ held.
  size_t BoundWith(size_t size) const;
  Cache::iterator LeastUseful(size_t new_size);
  void Lend(Memory& memory, size_t size);

  const Settings settings_;
  const Allocator allocate_;

  std::mutex growth_mutex_;  // Held while the driver allocates, which may wait for the device.
  // Never held while waiting for work, which may itself be about to free a block.
  mutable std::mutex mutex_;
  Cache cache_;
  Cache::node_type spare_node_;  // Saves an allocation when memory comes back.
  size_t lent_ = 0;              // The capacity of the memory that blocks have.
  size_t most_lent_ = 0;
  size_t needed_ = 0;  // The same without any rounding.
  size_t most_needed_ = 0;
  size_t most_needed_recently_ = 0;
  size_t cached_ = 0;
  std::atomic<size_t> claimed_ = 0;  // What is lent or promised.
  uint64_t driver_calls_ = 0;
  const ForkWatch fork_;
  uint64_t returns_ = 0;
  bool closed_ = false;
};

}  // namespace cleat::internal
