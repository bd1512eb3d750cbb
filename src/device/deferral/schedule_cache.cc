#include "device/deferral/schedule_cache.h"

#include <algorithm>
#include <chrono>

#include "device/deferral/builders.h"
#include "device/deferral/compiler_use.h"

namespace cleat::internal {
namespace {

// Some 30,000 ops, which take less than 100 MiB.
constexpr size_t kMostCachedViews = 100'000;

constexpr std::chrono::milliseconds kPause(20);

}  // namespace

std::shared_ptr<Schedule> ScheduleCache::Find(const OpWindow::Key& key) {
  const Lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.is_ready ? found->second.schedule : nullptr;
}

void ScheduleCache::NoteMiss(const OpWindow& window, Engine& engine) {
  Lock lock(mutex_);
  if (cost_ > kMostCachedViews) ForgetOlderHalf();
  const auto [found, is_new] = entries_.try_emplace(window.key);
  Entry& entry = found->second;
  entry.last_use = ++uses_;
  cost_ += is_new ? entry.cost : 0;
  if (is_new || entry.schedule) return;
  entry.schedule = std::make_shared<Schedule>(window, engine);
  entry.cost += window.uses.uses.size();
  cost_ += window.uses.uses.size();
  if (engine.is_host()) {
    // The CPU has no kernels to wait for. Only the calling thread removes entries.
    lock.unlock();
    const bool is_ready = TryBuilding(*entry.schedule);
    lock.lock();
    entry.is_ready = is_ready;
    return;
  }
  if (!builder_.joinable()) builder_ = std::thread([this] { Serve(); });
  unbuilt_.push_back(window.key);
  changed_.notify_all();
}

void ScheduleCache::ForgetOlderHalf() {
  std::vector<decltype(entries_)::iterator> by_age;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) by_age.push_back(entry);
  std::ranges::sort(by_age, {}, [](auto entry) { return entry->second.last_use; });
  for (auto oldest = by_age.begin(); cost_ > kMostCachedViews / 2; ++oldest) {
    cost_ -= (*oldest)->second.cost;
    entries_.erase(*oldest);
  }
  std::erase_if(unbuilt_, [&](const OpWindow::Key& key) { return !entries_.contains(key); });
  changed_.notify_all();
}

void ScheduleCache::Serve() {
  serves_a_queue = true;
  CompilerUse::EnterBackground();
  Lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return is_closed_ || !unbuilt_.empty(); });
    if (is_closed_) return;
    const auto latest = std::ranges::max_element(
        unbuilt_, {}, [&](const OpWindow::Key& key) { return entries_.at(key).last_use; });
    const OpWindow::Key key = *latest;
    unbuilt_.erase(latest);
    const std::shared_ptr<Schedule> schedule = entries_.at(key).schedule;
    is_building_ = true;
    lock.unlock();
    const bool is_ready = TryBuilding(*schedule);
    lock.lock();
    is_building_ = false;
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.schedule == schedule)
      found->second.is_ready = is_ready && !is_closed_;
    changed_.notify_all();
  }
}

bool ScheduleCache::TryBuilding(Schedule& schedule) noexcept try {
  const size_t stages = schedule.Fuse();
  for (size_t stage = 0; stage < stages && AwaitTurn(); ++stage) schedule.BuildStage(stage);
  return true;
} catch (const std::exception& error) {
  Log(LogLevel::kInfo, "some ops are not fused: {}", error.what());
  return false;
}

bool ScheduleCache::AwaitTurn() {
  Lock lock(mutex_);
  while (!is_closed_ && waiters_ == 0 && CompilerUse::IsInDemand()) changed_.wait_for(lock, kPause);
  return !is_closed_;
}

void ScheduleCache::AwaitBuilds() {
  Lock lock(mutex_);
  ++waiters_;
  changed_.wait(lock, [&] { return is_closed_ || (unbuilt_.empty() && !is_building_); });
  --waiters_;
}

void ScheduleCache::Close() noexcept {
  Lock lock(mutex_);
  is_closed_ = true;
  lock.unlock();
  changed_.notify_all();
  if (builder_.joinable()) builder_.join();
  lock.lock();
  entries_.clear();
  unbuilt_.clear();
  cost_ = 0;
}

}  // namespace cleat::internal
