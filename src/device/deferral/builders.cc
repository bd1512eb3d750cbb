#include "device/deferral/builders.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "base/os.h"

namespace cleat::internal {
namespace {

constexpr int kMostBuilders = 12;
constexpr size_t kMostWaitingTasks = 8192;

}  // namespace

void Builders::Post(std::function<void()> task) {
  // The program and the thread that issues its ops each keep a core.
  static const size_t kThreads = std::clamp(os::UsableCores() - 2, 1, kMostBuilders);
  std::unique_lock lock(mutex_);
  if (is_closed_) {
    lock.unlock();
    return serves_a_queue ? void() : task();
  }
  if (tasks_.size() >= idle_ && threads_.size() < kThreads)
    threads_.emplace_back([this] { Serve(); });
  tasks_.push_back(std::move(task));
  has_task_.notify_one();
}

void Builders::RunAll(size_t count, const std::function<void(size_t)>& task) {
  std::vector<std::future<void>> ends;
  ends.reserve(count);
  std::exception_ptr refusal;
  try {
    for (size_t i = 0; i < count; ++i) {
      const auto one = std::make_shared<std::packaged_task<void()>>([&task, i] { task(i); });
      std::future<void> end = one->get_future();
      Post([one] { (*one)(); });
      ends.push_back(std::move(end));
    }
  } catch (...) {
    refusal = std::current_exception();  // Those that were posted still need `task`.
  }
  for (const std::future<void>& end : ends) end.wait();
  if (refusal) std::rethrow_exception(refusal);
  for (std::future<void>& end : ends) end.get();
}

bool Builders::is_swamped() {
  const std::lock_guard lock(mutex_);
  return tasks_.size() > kMostWaitingTasks;
}

void Builders::AwaitIdle() {
  std::unique_lock lock(mutex_);
  ended_a_task_.wait(lock,
                     [&] { return is_closed_ || (tasks_.empty() && idle_ == threads_.size()); });
}

void Builders::Serve() {
  serves_a_queue = true;
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    ended_a_task_.notify_all();
    has_task_.wait(lock, [&] { return is_closed_ || !tasks_.empty(); });
    --idle_;
    if (is_closed_) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

void Builders::Close() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  tasks_.clear();
  std::vector<std::thread> threads = std::move(threads_);
  lock.unlock();
  has_task_.notify_all();
  ended_a_task_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace cleat::internal
