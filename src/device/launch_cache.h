// Eager loops repeat their elementwise ops and sums on the same memory, since the pool hands it out
// in the same order each time. Preparing one costs about a quarter of a launch, so those that have
// come twice are kept.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "device/work.h"
#include "ir/op.h"

namespace cleat::internal {

class Engine;

class LaunchCache {
 public:
  static bool Takes(const Op& op);

  // Gives `work` what such an op comes to. Two users of one entry write the same memory, so their
  // launches never run at once.
  void Prepare(Op&& op, Engine& engine, Work& work);

 private:
  // It holds no block. Its key has the ids of the memory, which never repeat.
  struct Entry {
    std::vector<int64_t> key;
    std::vector<Launch> launches;
  };

  struct Slot {
    std::shared_ptr<const Entry> entry;
    uint64_t hash = 0;
    uint64_t latest = 0;  // The hash that came here last. Only if it comes again does it take over.
  };

  std::mutex mutex_;
  std::array<Slot, 8192> slots_;  // By the key's hash.
};

}  // namespace cleat::internal
