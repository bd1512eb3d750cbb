#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "base/require.h"
#include "cleat/block.h"
#include "memory/backlog.h"
#include "memory/memory.h"
#include "memory/versions.h"

namespace cleat {
std::string_view ToString(Place place);
}  // namespace cleat

CLEAT_FORMAT_WITH_TO_STRING(cleat::Place);

namespace cleat::internal {

class Pool;

enum class Access { kRead, kWrite };

// What every Block really is. Whatever may touch one later holds a BlockHandle, and the memory goes
// back to its pool with the last handle.
class BlockImpl final : public Block, public std::enable_shared_from_this<BlockImpl> {
 public:
  // Without a recycler, the memory is destroyed with the block, once the work on it has ended.
  BlockImpl(size_t size, Place place, std::unique_ptr<Memory> memory,
            std::shared_ptr<Recycler> recycler, const void* address_space);

  // A deferred block, which takes its memory from `pool` only when it is asked for it. Until then,
  // the pool counts it as in use if it is `promised`.
  BlockImpl(size_t size, const std::shared_ptr<Pool>& pool, bool is_promised);
  ~BlockImpl();

  // A stand-in has no memory of its own, so work that is prepared over it serves any block.
  static std::shared_ptr<BlockImpl> NewStandIn(size_t size, const Pool& pool);
  bool is_stand_in() const { return is_stand_in_; }
  void StandFor(Memory* memory) { memory_.store(memory, std::memory_order_relaxed); }

  bool IsFrom(const Recycler& pool) const { return recycler_.get() == &pool; }

  bool has_memory() const { return memory_.load(std::memory_order_acquire) != nullptr; }

  // Throws OutOfMemory for a deferred block, and may wait for work: hold no lock.
  Memory& memory() const {
    Memory* memory = memory_.load(std::memory_order_acquire);
    return memory != nullptr ? *memory : TakeMemory();
  }

  // The host address, with no wait: for code that is already ordered.
  std::byte* host() const { return memory().host; }

  // Waits for the work on it if the memory is the caller's, who has no other way to learn of the
  // end.
  void AwaitIfBorrowed() const noexcept;

  // Identifies the devices that can reach a kDevice block. Null for the other places.
  const void* address_space() const { return address_space_; }

  void NoteWrite(int64_t begin, int64_t end) {
    versions.NoteWrite(begin, end);
    awaits_run.store(false, std::memory_order_relaxed);
  }

  // Whether the user has its address, and so may write to it at any time.
  bool is_exposed() const { return is_exposed_ || place() == Place::kBorrowed; }
  void Expose() { is_exposed_ = true; }

  // Whether the user has had its address at all, and so may read it at any time.
  std::atomic<bool> was_addressed = false;

  // For the Backlog of its pool, with the serial number of an op.
  void NoteDeferred(Access access, uint64_t serial) {
    if (size() == 0) return;  // It has no pool.
    last_deferred_.store(serial, std::memory_order_relaxed);
    if (access == Access::kWrite) last_deferred_write_.store(serial, std::memory_order_relaxed);
  }
  bool was_deferred() const { return last_deferred_.load(std::memory_order_relaxed) != 0; }

  // The Backlog, if it has an op that conflicts with this access.
  Backlog* BacklogAgainst(Access access) const;

  Versions versions;
  std::atomic<int> owners = 0;  // SharedBlocks.

  uint64_t recording = 0;  // The number of the recording during which it was made, if any.
  std::atomic<bool> awaits_run = false;  // Whether only that recording has written it.

  std::shared_ptr<void> attachment;  // A backend's, under a lock of its own.

 private:
  Memory& TakeMemory() const;

  mutable std::atomic<Memory*> memory_;  // Owned.
  std::shared_ptr<Recycler> recycler_;
  const void* address_space_;
  std::atomic<bool> is_exposed_ = false;
  bool is_promised_ = false;
  bool is_stand_in_ = false;
  std::atomic<uint64_t> last_deferred_ = 0;
  std::atomic<uint64_t> last_deferred_write_ = 0;
};

using BlockHandle = std::shared_ptr<BlockImpl>;

// A block's history changes even when it is only read, hence no const.
inline BlockImpl& Impl(const Block& block) {
  return static_cast<BlockImpl&>(const_cast<Block&>(block));
}

// A block over the caller's memory, which waits for the work on it when it goes.
BlockHandle BorrowBlock(const void* data, size_t size);

std::string ToString(const BlockImpl& block);  // "a device block of 4096 bytes"

}  // namespace cleat::internal

CLEAT_FORMAT_WITH_TO_STRING(cleat::internal::BlockImpl);
