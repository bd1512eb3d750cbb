#include "memory/pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "memory/access.h"

namespace cleat::internal {
namespace {

size_t SizeClass(size_t size) {
  constexpr size_t kSmallestStep = 256;
  constexpr size_t kClassesPerDoubling = 16;
  return RoundUp(size, std::max(kSmallestStep, std::bit_floor(size) / kClassesPerDoubling));
}

}  // namespace

Pool::Pool(const Settings& settings, Allocator allocate)
    : settings_(settings), allocate_(std::move(allocate)) {}

BlockHandle Pool::NewBlock(size_t size) {
  // Drivers refuse empty buffers, so an empty block has a history and nothing else.
  std::unique_ptr<Memory> memory = size == 0 ? std::make_unique<Memory>() : Acquire(size);
  return std::make_shared<BlockImpl>(size, settings_.place, std::move(memory),
                                     size == 0 ? nullptr : shared_from_this(),
                                     settings_.address_space);
}

std::unique_ptr<Memory> Pool::Acquire(size_t size) {
  RequireNotInherited();
  Require<OutOfMemory>(size <= settings_.largest_block,
                       "Out of {} memory: asked for {}, and the largest possible block is {}",
                       settings_.place, ByteCount{size}, ByteCount{settings_.largest_block});
  const size_t rounded = std::min(SizeClass(size), settings_.largest_block);
  if (auto memory = TakeCached(size, rounded)) return memory;
  if (auto memory = AllocateWithinLimit(size, rounded)) return memory;
  // Rounding must not be what makes a request fail.
  if (auto memory = rounded > size ? AllocateWithinLimit(size, size) : nullptr) return memory;

  std::unique_lock lock(mutex_);
  const size_t in_use = lent_;
  lock.unlock();
  Fail<OutOfMemory>("Out of {} memory: asked for {}, with {} in use and a limit of {}{}",
                    settings_.place, ByteCount{size}, ByteCount{in_use}, ByteCount{settings_.limit},
                    in_use + size <= settings_.limit ? "; the driver has no more" : "");
}

size_t Pool::BoundWith(size_t size) const {
  constexpr size_t kAllowance = 64 << 20;
  return 2 * std::max(most_needed_, needed_ + size) + kAllowance;
}

void Pool::Lend(Memory& memory, size_t size) {
  memory.asked_for = size;
  most_needed_ = std::max(most_needed_, needed_ += size);
  most_needed_recently_ = std::max(most_needed_recently_, needed_);
  most_lent_ = std::max(most_lent_, lent_ += memory.capacity);
  Promise(memory.capacity);
}

bool Pool::HasRoomToPromise(size_t size) const {
  // The rest is for scratch, for rounding, and for what the driver itself takes.
  const size_t most = settings_.limit - settings_.limit / 16;
  return size <= most && claimed_.load(std::memory_order_relaxed) <= most - size;
}

std::unique_ptr<Memory> Pool::TakeCached(size_t size, size_t rounded) {
  const std::lock_guard lock(mutex_);
  const auto fit = cache_.lower_bound({size, 0});
  if (fit == cache_.end()) return nullptr;
  if (fit->first.first > rounded + rounded / 4) {
    // Not near the limit, where what is wasted could make a later request fail.
    const size_t bound = BoundWith(size);
    const bool is_at_bound = lent_ + cached_ + rounded > bound;
    if (!is_at_bound || fit->first.first > 2 * size || bound > settings_.limit / 2) return nullptr;
  }
  cached_ -= fit->first.first;
  Lend(*fit->second, size);
  spare_node_ = cache_.extract(fit);
  return std::move(spare_node_.mapped());
}

std::unique_ptr<Memory> Pool::AllocateWithinLimit(size_t size, size_t capacity) {
  for (size_t replaced = size;; ReleaseCached(std::exchange(replaced, 0))) {
    const std::lock_guard one_at_a_time(growth_mutex_);
    std::unique_lock lock(mutex_);
    if (lent_ + capacity > settings_.limit) return nullptr;
    const size_t held = lent_ + cached_ + capacity;
    if (!cache_.empty() && held > std::min(settings_.limit, BoundWith(size))) continue;
    ++driver_calls_;
    lock.unlock();
    std::unique_ptr<Memory> memory = allocate_(capacity);
    lock.lock();
    if (memory) {
      memory->capacity = capacity;
      Lend(*memory, size);
      return memory;
    }
    const bool can_release = !cache_.empty();
    lock.unlock();
    Log(LogLevel::kInfo, "the driver refused {} of {} memory", ByteCount{capacity},
        settings_.place);
    if (!can_release) return nullptr;
  }
}

Pool::Cache::iterator Pool::LeastUseful(size_t new_size) {
  const auto larger = cache_.lower_bound({new_size, 0});
  if (larger != cache_.begin() && 2 * std::prev(larger)->first.first >= new_size)
    return std::prev(larger);
  // The last of each size is used least, and there are few sizes.
  auto oldest = cache_.begin();
  for (auto next = oldest; next != cache_.end();) {
    next = cache_.upper_bound({next->first.first, UINT64_MAX});
    if (std::prev(next)->second->idle_since < oldest->second->idle_since) oldest = std::prev(next);
  }
  return oldest;
}

bool Pool::ReleaseCached(size_t new_size) noexcept {
  if (is_inherited()) return false;
  std::unique_lock lock(mutex_);
  if (cache_.empty()) return false;
  const std::unique_ptr<Memory> memory = std::move(cache_.extract(LeastUseful(new_size)).mapped());
  cached_ -= memory->capacity;
  lock.unlock();
  AwaitIdle(*memory);
  return true;
}

void Pool::Recycle(std::unique_ptr<Memory> memory) noexcept {
  if (is_inherited()) {
    static_cast<void>(memory.release());
    return;
  }
  std::unique_lock lock(mutex_);
  const size_t capacity = memory->capacity;
  lent_ -= capacity;
  EndPromise(capacity);
  needed_ -= memory->asked_for;
  memory->idle_since = ++returns_;
  if (closed_) {
    lock.unlock();
    AwaitIdle(*memory);
    return;
  }
  cached_ += capacity;
  // On the host, the most recently used memory is the likeliest to be in a cache. A device's keeps
  // one order, so that each step of a loop gets the same buffers, and what was prepared for them
  // serves again.
  const Cache::key_type key{capacity, settings_.place == Place::kDevice ? memory->id : ~returns_};
  if (spare_node_.empty()) return static_cast<void>(cache_.emplace(key, std::move(memory)));
  spare_node_.key() = key;
  spare_node_.mapped() = std::move(memory);
  cache_.insert(std::move(spare_node_));
}

bool Pool::Trim() noexcept {
  bool had_any = false;
  while (ReleaseCached(0)) had_any = true;
  return had_any;
}

void Pool::Close() noexcept {
  if (is_inherited()) return;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  Trim();
}

Pool::Counters Pool::counters() const {
  const auto lock = is_inherited() ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_);
  const size_t claimed = claimed_;
  return {claimed, cached_, std::max(most_lent_, claimed), driver_calls_, most_needed_recently_};
}

void Pool::ResetRecentPeak() {
  RequireNotInherited();
  const std::lock_guard lock(mutex_);
  most_needed_recently_ = needed_;
}

}  // namespace cleat::internal
