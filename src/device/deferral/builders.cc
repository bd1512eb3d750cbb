#include "device/deferral/builders.h"

#include <algorithm>
#include <utility>

#include "base/os.h"

namespace cleat::internal {
namespace {

constexpr int kMostBuilders = 12;
constexpr size_t kMostWaitingTasks = 8192;

}  // namespace

void Builders::Post(std::function<void()> task, bool is_urgent) {
  // The program and the thread that issues its ops each keep a core.
  static const size_t kThreads = std::clamp(os::UsableCores() - 2, 1, kMostBuilders);
  std::unique_lock lock(mutex_);
  if (is_closed_) {
    lock.unlock();
    return serves_a_queue ? void() : task();
  }
  if (urgent_.size() + others_.size() >= idle_ && threads_.size() < kThreads)
    threads_.emplace_back([this] { Serve(); });
  (is_urgent ? urgent_ : others_).push_back(std::move(task));
  has_task_.notify_one();
}

bool Builders::is_swamped() {
  const std::lock_guard lock(mutex_);
  return urgent_.size() + others_.size() > kMostWaitingTasks;
}

void Builders::AwaitIdle() {
  std::unique_lock lock(mutex_);
  ended_a_task_.wait(lock, [&] {
    return is_closed_ || (urgent_.empty() && others_.empty() && idle_ == threads_.size());
  });
}

void Builders::Serve() {
  serves_a_queue = true;
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    ended_a_task_.notify_all();
    has_task_.wait(lock, [&] { return is_closed_ || !urgent_.empty() || !others_.empty(); });
    --idle_;
    if (is_closed_) return;
    auto& tasks = urgent_.empty() ? others_ : urgent_;
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

void Builders::Close() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  urgent_.clear();
  others_.clear();
  std::vector<std::thread> threads = std::move(threads_);
  lock.unlock();
  has_task_.notify_all();
  ended_a_task_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace cleat::internal
