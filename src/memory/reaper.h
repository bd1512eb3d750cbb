#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "memory/memory.h"

namespace cleat::internal {

// Destroys memory once the work on it has ended, on a thread of its own if that has yet to happen.
class Reaper final : public Recycler, public std::enable_shared_from_this<Reaper> {
 public:
  void Recycle(std::unique_ptr<Memory> memory) noexcept override;

  // Finishes what it holds. After this, Recycle waits.
  void Close() noexcept;

 private:
  void Serve();
  bool LostItsThread() const;  // In a fork.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::unique_ptr<Memory>> waiting_;
  bool closed_ = false;
  std::thread thread_;
  std::atomic<int> fork_count_ = -1;  // When the thread began.
};

}  // namespace cleat::internal
