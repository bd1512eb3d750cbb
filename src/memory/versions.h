#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

namespace cleat::internal {

// Counts the writes to one block. Once somebody has asked about a part of it, it also keeps the
// number of the last write to each part, so that views of one arena do not disturb each other.
class Versions {
 public:
  uint64_t latest() const { return latest_.load(std::memory_order_relaxed); }

  // The number of the last write that may have reached bytes [begin, end).
  uint64_t Of(int64_t begin, int64_t end);

  void NoteWrite(int64_t begin, int64_t end) {
    const uint64_t number = ++latest_;
    if (has_parts_ && begin < end) Assign(begin, end, number);
  }

 private:
  void Assign(int64_t begin, int64_t end, uint64_t number);

  std::atomic<uint64_t> latest_ = 0;
  std::atomic<bool> has_parts_ = false;
  std::unique_ptr<std::map<int64_t, uint64_t>> parts_;  // Each reaches to where the next begins.
};

}  // namespace cleat::internal
