#include "memory/versions.h"

#include <algorithm>
#include <iterator>
#include <mutex>

namespace cleat::internal {
namespace {

std::mutex parts_mutex;  // Few blocks have parts, so they share one.

}  // namespace

uint64_t Versions::Of(int64_t begin, int64_t end) {
  if (begin >= end) return 0;
  const std::lock_guard lock(parts_mutex);
  if (!parts_) {
    parts_ = std::make_unique<std::map<int64_t, uint64_t>>();
    has_parts_ = true;  // First, so that a write either sees this or is seen below.
    parts_->emplace(0, latest_);
  }
  uint64_t number = 0;
  for (auto part = std::prev(parts_->upper_bound(begin));
       part != parts_->end() && part->first < end; ++part) {
    number = std::max(number, part->second);
  }
  return number;
}

void Versions::Assign(int64_t begin, int64_t end, uint64_t number) {
  const std::lock_guard lock(parts_mutex);
  const auto split_at = [&](int64_t byte) {
    const auto next = parts_->upper_bound(byte);
    return parts_->try_emplace(next, byte, std::prev(next)->second);
  };
  const auto first = split_at(begin);
  const auto after = split_at(end);
  parts_->erase(std::next(first), after);
  first->second = number;
}

}  // namespace cleat::internal
