#include "device/deferral/background_builder.h"

#include <algorithm>
#include <utility>

#include "device/deferral/builders.h"
#include "device/deferral/compiler_use.h"

namespace cleat::internal {
namespace {

constexpr int kRestPerCompile = 3;  // As a multiple of its time.
constexpr int kUsualPostponements = 4;
constexpr std::chrono::milliseconds kPause(25);
// A program that adds no window for so long is idle, or waits for the device.
constexpr std::chrono::milliseconds kIdleTime(100);

}  // namespace

namespace {

void NoteUnfused(const std::exception& error) {
  Log(LogLevel::kInfo, "some ops are not fused: {}", error.what());
}

}  // namespace

bool WantedSchedule::TryFinishing(const std::atomic<bool>& must_stop) noexcept try {
  if (!stages) stages = schedule.Fuse();
  for (; built_stages < *stages && !must_stop; ++built_stages) {
    schedule.BuildStage(built_stages);
    postponements = 0;
  }
  is_ready = built_stages == *stages;
  return true;
} catch (const CompilePostponed&) {
  ++postponements;
  return false;
} catch (const std::exception& error) {
  NoteUnfused(error);
  return true;
}

void BackgroundBuilder::Add(const std::shared_ptr<WantedSchedule>& wanted) noexcept try {
  const Lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
  for (List* list : {&untried_, &uncached_})
    std::erase_if(*list, [](const auto& each) { return each.expired(); });
  untried_.push_back(wanted);
  changed_.notify_all();
} catch (const std::exception& error) {
  NoteUnfused(error);
}

std::shared_ptr<WantedSchedule> BackgroundBuilder::TakeLastWanted(List& list) {
  const auto last = std::ranges::max_element(list, {}, [](const auto& each) {
    const std::shared_ptr<WantedSchedule> wanted = each.lock();
    return wanted ? wanted->last_wanted.load() : Clock::time_point::max();
  });
  std::shared_ptr<WantedSchedule> wanted = last->lock();
  list.erase(last);
  return wanted;
}

bool BackgroundBuilder::MayCompile() {
  const Clock::time_point now = Clock::now();
  if (has_seen_window_.exchange(false)) last_seen_window_ = now;
  const bool needs_no_rest = now >= rested_ || now - last_seen_window_ >= kIdleTime;
  return waiters_ > 0 || (needs_no_rest && !CompilerUse::IsInDemand());
}

void BackgroundBuilder::Serve() {
  serves_a_queue = true;
  std::shared_ptr<WantedSchedule> begun;  // It gets every compile until it is finished.
  for (Lock lock(mutex_); !is_closed_;) {
    is_building_ = begun || !untried_.empty() || !uncached_.empty();
    if (!is_building_) {
      changed_.notify_all();
      changed_.wait(lock);
    } else if (!untried_.empty()) {
      const std::shared_ptr<WantedSchedule> wanted = TakeLastWanted(untried_);
      if (wanted && !TryWith(0, *wanted, lock)) uncached_.push_back(wanted);
    } else if (!MayCompile()) {
      changed_.wait_for(lock, kPause);
    } else {
      if (!begun) begun = TakeLastWanted(uncached_);
      // A compile that keeps failing must not use up every turn.
      if (begun && TryWith(1 + begun->postponements / kUsualPostponements, *begun, lock))
        begun.reset();
    }
  }
}

bool BackgroundBuilder::TryWith(int compiles, WantedSchedule& wanted, Lock& lock) {
  lock.unlock();
  time_compiling = {};
  compiles_allowed = compiles;
  const bool is_finished = wanted.TryFinishing(is_closed_);
  rested_ = std::max(rested_, Clock::now() + kRestPerCompile * time_compiling);
  lock.lock();
  return is_finished;
}

void BackgroundBuilder::AwaitIdle() {
  Lock lock(mutex_);
  ++waiters_;
  changed_.wait(lock, [&] { return is_closed_ || (!is_building_ && untried_.empty()); });
  --waiters_;
}

void BackgroundBuilder::Close() noexcept {
  Lock lock(mutex_);
  is_closed_ = true;
  lock.unlock();
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

}  // namespace cleat::internal
