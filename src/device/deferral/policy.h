#pragma once

#include "cleat/device.h"
#include "ir/op.h"

namespace cleat::internal {

class Engine;

// Which ops join a device's queue, and which blocks wait for their memory.
class DeferralPolicy {
 public:
  DeferralPolicy(Engine& engine, const DeviceSetup& setup);

  bool is_on() const { return is_on_; }

  // Whether the calling thread's ops may join the queue now.
  bool AppliesNow() const;

  // Takes the op, which is valid, if nobody can tell that it runs later.
  bool TryDeferring(Op& op) const;

  bool LetsMemoryWait(size_t size, Place place) const;

 private:
  Engine& engine_;
  const bool is_on_;
  const bool applies_while_profiling_;
};

}  // namespace cleat::internal
