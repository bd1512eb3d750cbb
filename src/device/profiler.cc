#include "device/profiler.h"

#include <utility>

namespace cleat::internal {
namespace {

constexpr size_t kMaxRecords = 1'000'000;

// A repeated element is fetched once.
uint64_t BytesOf(const View& view) {
  uint64_t bytes = SizeOf(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0 || view.shape[axis] == 0) bytes *= view.shape[axis];
  }
  return bytes;
}

}  // namespace

ProfileRecord DescribeCost(const Op& op) {
  ProfileRecord record{.name = {}, .kind = std::string(KindOf(op))};
  if (const auto* copy = std::get_if<Copy>(&op.value)) {
    // Once, as transfer rates are quoted.
    record.bytes = copy->domain().count() *
                   std::min(SizeOf(copy->source.dtype), SizeOf(copy->destination.dtype));
    return record;
  }
  VisitViews(op, [&](const View& view, Access) { record.bytes += BytesOf(view); });
  record.operations = 2 * MultiplyAddsOf(op);
  return record;
}

void Profiler::Instrument(Work& work, size_t first, ProfileRecord description) {
  if (first == work.launches.size()) return;
  // The first launch makes them all; the others stay for Sequence::Describe to list.
  std::vector<std::function<void(Lane&)>> runs;
  for (size_t i = first; i < work.launches.size(); ++i) {
    runs.push_back(std::exchange(work.launches[i].run, [](Lane&) {}));
  }
  work.launches[first].run = [this, runs = std::move(runs),
                              description = std::move(description)](Lane& lane) {
    Pending pending{description, nullptr, nullptr};
    for (const auto& run : runs) {
      Lane::Span span = lane.RunTimed(run);
      if (!pending.start) pending.start = std::move(span.start);
      pending.end = std::move(span.end);
    }
    pending.record.stream = lane.number;
    Add(std::move(pending));
  };
}

void Profiler::Add(Pending pending) {
  const std::lock_guard lock(mutex_);
  if (records_.size() + pending_.size() < kMaxRecords) {
    pending_.push_back(std::move(pending));
  } else if (!std::exchange(overflowed_, true)) {
    Log(LogLevel::kWarning, "the profile is full at {} records; later ops are left out",
        kMaxRecords);
  }
  Settle(/*all=*/false);
}

// Gives the driver's events back as they complete.
void Profiler::Settle(bool all) {
  std::deque<Pending> unfinished;
  for (; !pending_.empty(); pending_.pop_front()) {
    Pending& pending = pending_.front();
    const std::optional<int64_t> end = pending.end();
    if (!end && !all) return;
    if (!end) {
      unfinished.push_back(std::move(pending));
      continue;
    }
    if (*end < 0) continue;  // The work failed.
    pending.record.end_ns = *end;
    pending.record.start_ns = pending.start().value_or(*end);
    records_.push_back(std::move(pending.record));
  }
  pending_ = std::move(unfinished);
}

std::vector<ProfileRecord> Profiler::Take() {
  const std::lock_guard lock(mutex_);
  Settle(/*all=*/true);
  overflowed_ = false;
  return std::exchange(records_, {});
}

}  // namespace cleat::internal
