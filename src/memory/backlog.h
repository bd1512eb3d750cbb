#pragma once

#include <atomic>
#include <cstdint>

namespace cleat::internal {

class BlockImpl;

// A device's deferred ops, as memory sees them. They have serial numbers from 1 up, and are in no
// block's history until they are issued.
class Backlog {
 public:
  virtual ~Backlog() = default;

  uint64_t issued() const { return issued_.load(std::memory_order_acquire); }

  // Issues them all. Throws OutOfMemory if one that uses `block` has to go on waiting.
  virtual void FlushFor(const BlockImpl& block) = 0;

 protected:
  std::atomic<uint64_t> issued_ = 0;
};

}  // namespace cleat::internal
