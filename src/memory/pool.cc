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
  Require<OutOfMemory>(size <= settings_.largest_block,
                       "Out of {} memory: asked for {}, and the largest possible block is {}",
                       settings_.place, ByteCount{size}, ByteCount{settings_.largest_block});
  const size_t rounded = std::min(SizeClass(size), settings_.largest_block);
  if (auto memory = TakeCached(size, rounded + rounded / 4)) return memory;
  if (auto memory = AllocateWithinLimit(rounded)) return memory;
  // Rounding must not be what makes a request fail.
  if (auto memory = rounded > size ? AllocateWithinLimit(size) : nullptr) return memory;

  const size_t in_use = counters().in_use;
  Fail<OutOfMemory>("Out of {} memory: asked for {}, with {} in use and a limit of {}{}",
                    settings_.place, ByteCount{size}, ByteCount{in_use}, ByteCount{settings_.limit},
                    in_use + size <= settings_.limit ? "; the driver has no more" : "");
}

std::unique_ptr<Memory> Pool::TakeCached(size_t size, size_t largest) {
  const std::lock_guard lock(mutex_);
  const auto fit = cache_.lower_bound(size);
  if (fit == cache_.end() || fit->first > largest) return nullptr;
  counters_.cached -= fit->first;
  counters_.in_use += fit->first;
  counters_.peak = std::max(counters_.peak, counters_.in_use);
  spare_node_ = cache_.extract(fit);
  return std::move(spare_node_.mapped());
}

std::unique_ptr<Memory> Pool::AllocateWithinLimit(size_t capacity) {
  for (;; ReleaseLargestCached()) {
    std::unique_lock lock(mutex_);
    if (counters_.in_use + capacity > settings_.limit) return nullptr;
    if (counters_.in_use + counters_.cached + capacity > settings_.limit) continue;
    ++counters_.driver_calls;
    if (std::unique_ptr<Memory> memory = allocate_(capacity)) {
      memory->capacity = capacity;
      counters_.in_use += capacity;
      counters_.peak = std::max(counters_.peak, counters_.in_use);
      return memory;
    }
    const bool can_release = !cache_.empty();
    lock.unlock();
    Log(LogLevel::kInfo, "the driver refused {} of {} memory", ByteCount{capacity},
        settings_.place);
    if (!can_release) return nullptr;
  }
}

bool Pool::ReleaseLargestCached() noexcept {
  std::unique_lock lock(mutex_);
  if (cache_.empty()) return false;
  const std::unique_ptr<Memory> memory =
      std::move(cache_.extract(std::prev(cache_.end())).mapped());
  counters_.cached -= memory->capacity;
  lock.unlock();
  AwaitIdle(*memory);
  return true;
}

void Pool::Recycle(std::unique_ptr<Memory> memory) noexcept {
  std::unique_lock lock(mutex_);
  const size_t capacity = memory->capacity;
  counters_.in_use -= capacity;
  if (closed_) {
    lock.unlock();
    AwaitIdle(*memory);
    return;
  }
  counters_.cached += capacity;
  // In front of its equals: the most recently used memory is the likeliest to be in a cache.
  const auto place = cache_.lower_bound(capacity);
  if (spare_node_.empty())
    return static_cast<void>(cache_.emplace_hint(place, capacity, std::move(memory)));
  spare_node_.key() = capacity;
  spare_node_.mapped() = std::move(memory);
  cache_.insert(place, std::move(spare_node_));
}

void Pool::Trim() noexcept {
  while (ReleaseLargestCached()) {
  }
}

void Pool::Close() noexcept {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  Trim();
}

Pool::Counters Pool::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

}  // namespace cleat::internal
