// The thread that builds a device's schedules, while their windows go on running op by op.
//
// Those whose programs are all cached go first, and among equals the one that was wanted last.
// NVIDIA's driver holds up every launch for a part of each compile. So while windows keep coming,
// the thread rests after a compile, and the queue catches up.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "device/deferral/schedule.h"

namespace cleat::internal {

// A schedule that may not be built yet.
struct WantedSchedule {
  WantedSchedule(const OpWindow& window, Engine& engine) : schedule(window, engine) {}

  // Goes on from where it was. Returns false only if a compile was postponed, and true also if it
  // has failed or stopped.
  bool TryFinishing(const std::atomic<bool>& must_stop) noexcept;

  Schedule schedule;
  std::atomic<bool> is_ready = false;  // It never is if the build fails.
  std::atomic<std::chrono::steady_clock::time_point> last_wanted = std::chrono::steady_clock::now();
  std::optional<size_t> stages;
  size_t built_stages = 0;
  int postponements = 0;  // Of the next stage.
};

class BackgroundBuilder {
 public:
  // It is dropped if nobody else holds it when its turn comes.
  void Add(const std::shared_ptr<WantedSchedule>& wanted) noexcept;

  // Says that the program is still submitting ops.
  void NoteWindow() { has_seen_window_.store(true, std::memory_order_relaxed); }

  // Meanwhile it does not rest.
  void AwaitIdle();

  // Waits for the stage in hand, and drops the rest.
  void Close() noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  using List = std::vector<std::weak_ptr<WantedSchedule>>;

  static std::shared_ptr<WantedSchedule> TakeLastWanted(List& list);

  void Serve();
  bool MayCompile();
  bool TryWith(int compiles, WantedSchedule& wanted, Lock& lock);  // Whether it is finished.

  std::mutex mutex_;
  std::condition_variable changed_;
  List untried_;
  List uncached_;
  bool is_building_ = false;
  int waiters_ = 0;
  std::atomic<bool> is_closed_ = false;
  std::atomic<bool> has_seen_window_ = false;
  Clock::time_point rested_;
  Clock::time_point last_seen_window_;
  std::thread thread_;
};

}  // namespace cleat::internal
