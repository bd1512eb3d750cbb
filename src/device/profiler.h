#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "cleat/device.h"
#include "device/lane.h"
#include "ir/op.h"

namespace cleat::internal {

// Collects a device's ProfileRecords.
class Profiler {
 public:
  // Makes the launches of `work` from `first` on, which are one op's, record when they run.
  void Instrument(Work& work, size_t first, ProfileRecord description);

  // The work must have ended.
  std::vector<ProfileRecord> Take();

 private:
  struct Pending {
    ProfileRecord record;
    Lane::Timestamp start;
    Lane::Timestamp end;
  };

  void Add(Pending pending);
  void Settle(bool all);

  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::vector<ProfileRecord> records_;
  bool overflowed_ = false;
};

// The kind, bytes and operations of an op.
ProfileRecord DescribeCost(const Op& op);

}  // namespace cleat::internal
