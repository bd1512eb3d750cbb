#include "memory/reaper.h"

#include "base/os.h"
#include "memory/access.h"

namespace cleat::internal {

void Reaper::Recycle(std::unique_ptr<Memory> memory) noexcept {
  if (IsIdle(*memory)) return;
  if (LostItsThread()) return AwaitIdle(*memory);
  std::unique_lock lock(mutex_);
  if (closed_) {
    lock.unlock();
    return AwaitIdle(*memory);
  }
  waiting_.push_back(std::move(memory));
  if (!thread_.joinable()) {
    fork_count_ = os::ForkCount();
    thread_ = std::thread([self = shared_from_this()] { self->Serve(); });
  }
  changed_.notify_one();
}

void Reaper::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    const std::unique_ptr<Memory> memory = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    AwaitIdle(*memory);
  }
}

bool Reaper::LostItsThread() const { return fork_count_ >= 0 && fork_count_ != os::ForkCount(); }

void Reaper::Close() noexcept {
  if (LostItsThread()) return;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  changed_.notify_one();
  // A release callback may have held the last reference to the device.
  if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
  if (thread_.joinable()) thread_.join();
}

}  // namespace cleat::internal
