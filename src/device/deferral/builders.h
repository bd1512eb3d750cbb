#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cleat::internal {

// Threads that build the programs which somebody waits for, or soon will. They start when needed.
class Builders {
 public:
  // The task may not throw.
  void Post(std::function<void()> task);

  // Waits for task(0) to task(count - 1), and then throws the first failure among them.
  void RunAll(size_t count, const std::function<void(size_t)>& task);

  // Whether so much is waiting that more should be left undone.
  bool is_swamped();

  void AwaitIdle();

  // Waits for the tasks in hand, and drops those that are waiting. Later ones run on the caller.
  void Close() noexcept;

 private:
  void Serve();

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable ended_a_task_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool is_closed_ = false;
};

// Whether this thread is fusing, preparing or issuing deferred ops, and so must not wait for them.
inline thread_local bool serves_a_queue = false;

}  // namespace cleat::internal
