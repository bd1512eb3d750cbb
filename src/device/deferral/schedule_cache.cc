#include "device/deferral/schedule_cache.h"

#include <algorithm>
#include <vector>

namespace cleat::internal {
namespace {

// Some 30,000 ops, which take less than 100 MiB.
constexpr size_t kMostCachedViews = 100'000;

}  // namespace

std::shared_ptr<Schedule> ScheduleCache::Find(const OpWindow::Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++uses_;
  const std::shared_ptr<WantedSchedule>& wanted = found->second.wanted;
  if (!wanted) return nullptr;
  if (wanted->is_ready) return {wanted, &wanted->schedule};
  wanted->last_wanted = std::chrono::steady_clock::now();
  return nullptr;
}

void ScheduleCache::NoteMiss(const OpWindow& window, Engine& engine) {
  std::unique_lock lock(mutex_);
  if (cost_ > kMostCachedViews) ForgetOlderHalf();
  const auto [found, is_new] = entries_.try_emplace(window.key);
  Entry& entry = found->second;
  entry.last_use = ++uses_;
  cost_ += is_new ? entry.cost : 0;
  if (is_new || entry.wanted) return;
  const std::shared_ptr wanted = entry.wanted = std::make_shared<WantedSchedule>(window, engine);
  entry.cost += window.uses.uses.size();
  cost_ += window.uses.uses.size();
  lock.unlock();
  if (engine.is_host()) {
    wanted->TryFinishing(/*must_stop=*/false);  // It has no kernels to wait for.
  } else {
    builder_.Add(wanted);
  }
}

void ScheduleCache::ForgetOlderHalf() {
  std::vector<decltype(entries_)::iterator> by_age;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) by_age.push_back(entry);
  std::ranges::sort(by_age, {}, [](auto entry) { return entry->second.last_use; });
  for (auto oldest = by_age.begin(); cost_ > kMostCachedViews / 2; ++oldest) {
    cost_ -= (*oldest)->second.cost;
    entries_.erase(*oldest);
  }
}

void ScheduleCache::Close() noexcept {
  builder_.Close();
  const std::lock_guard lock(mutex_);
  entries_.clear();
  cost_ = 0;
}

}  // namespace cleat::internal
