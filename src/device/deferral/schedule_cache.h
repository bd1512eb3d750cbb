#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "device/deferral/schedule.h"

namespace cleat::internal {

// The schedules of the windows that have come more than once. It holds no block.
//
// One thread builds them, starting with the window that came last. More threads would be no faster,
// and on NVIDIA's driver one that waits for the compiler holds up launches.
class ScheduleCache {
 public:
  // Null unless one is ready.
  std::shared_ptr<Schedule> Find(const OpWindow::Key& key);

  // Notes a window that has no schedule. If it has come before, one is built for it.
  void NoteMiss(const OpWindow& window, Engine& engine);

  void AwaitBuilds();

  // Waits for the kernel that is being built, and forgets everything.
  void Close() noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Entry {
    std::shared_ptr<Schedule> schedule;
    bool is_ready = false;
    size_t cost = 1;  // About the number of its views.
    uint64_t last_use = 0;
  };

  void ForgetOlderHalf();
  void Serve();
  bool TryBuilding(Schedule& schedule) noexcept;
  bool AwaitTurn();  // False once it is closed.

  std::mutex mutex_;
  std::map<OpWindow::Key, Entry> entries_;
  size_t cost_ = 0;
  uint64_t uses_ = 0;

  std::vector<OpWindow::Key> unbuilt_;  // Each has an entry.
  std::thread builder_;
  std::condition_variable changed_;
  bool is_building_ = false;
  int waiters_ = 0;
  bool is_closed_ = false;
};

}  // namespace cleat::internal
