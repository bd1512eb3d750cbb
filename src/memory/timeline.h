#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace cleat::internal {

// An in-order lane of work, as memory sees it: pieces of work have serial numbers from 1 up.
class Timeline {
 public:
  virtual ~Timeline() = default;

  // Whether the work up to `serial` is known to have ended. Never asks a driver.
  bool Reached(uint64_t serial) const { return ended_.load(std::memory_order_acquire) >= serial; }

  // Blocks until the work up to `serial` has ended, and throws if the device has a failure to
  // report.
  virtual void Wait(uint64_t serial) = 0;

  // The same, but leaves a failure for the next Wait. For clean-up.
  virtual void WaitQuietly(uint64_t serial) noexcept = 0;

  // For code inside a piece of this timeline's work: blocks until what it has enqueued has ended.
  virtual void Drain() = 0;

 protected:
  void MarkReached(uint64_t serial) {
    uint64_t known = ended_.load();
    while (known < serial && !ended_.compare_exchange_weak(known, serial)) {
    }
  }

 private:
  std::atomic<uint64_t> ended_ = 0;
};

// The end of one piece of work. With no timeline, it is in the past.
struct Ticket {
  std::shared_ptr<Timeline> timeline;
  uint64_t serial = 0;

  bool Reached() const { return !timeline || timeline->Reached(serial); }
};

}  // namespace cleat::internal
