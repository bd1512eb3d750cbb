#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "device/deferral/background_builder.h"

namespace cleat::internal {

// The schedules of the windows that have come more than once. It holds no block.
class ScheduleCache {
 public:
  // Null unless one is ready.
  std::shared_ptr<Schedule> Find(const OpWindow::Key& key);

  // Notes a window that has no schedule. If it has come before, one is built for it.
  void NoteMiss(const OpWindow& window, Engine& engine);

  void NoteWindow() { builder_.NoteWindow(); }
  void AwaitBuilds() { builder_.AwaitIdle(); }

  // Ends the builds, and forgets everything.
  void Close() noexcept;

 private:
  struct Entry {
    std::shared_ptr<WantedSchedule> wanted;
    size_t cost = 1;  // About the number of its views.
    uint64_t last_use = 0;
  };

  void ForgetOlderHalf();

  std::mutex mutex_;
  std::map<OpWindow::Key, Entry> entries_;
  size_t cost_ = 0;
  uint64_t uses_ = 0;
  BackgroundBuilder builder_;
};

}  // namespace cleat::internal
