#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "cleat/device.h"

namespace cleat {

// Whether an Event notes when it is reached, for TimeBetween. Only such events pay for that.
enum class Timing { kOff, kOn };

// A point in a stream. A default-constructed Event has already been reached.
class Event {
 public:
  Event() = default;

  // Waits until the work before this point has ended, and reports its failure.
  void Wait() const;

  // The same, but returns false if that takes longer than `timeout`. Zero only asks.
  bool WaitFor(std::chrono::nanoseconds timeout) const;

 private:
  friend class Sequence;
  friend class Stream;
  friend Event MarkCurrentStream(Device& device, Timing timing);
  friend std::chrono::nanoseconds TimeBetween(const Event& start, const Event& end);
  Event(std::shared_ptr<internal::Lane> lane, uint64_t serial);
  Event(internal::Lane& lane, Timing timing);

  std::shared_ptr<internal::Lane> lane_;
  uint64_t serial_ = 0;
  std::shared_ptr<std::function<std::optional<int64_t>()>> time_;  // Null unless it is timed.
};

// The point after everything submitted so far to the stream that this thread's work on `device`
// goes to: the default stream, unless a StreamScope says otherwise. Throws InvalidArgument under
// Sequence::Record.
Event MarkCurrentStream(Device& device, Timing timing = Timing::kOff);

// Waits for both events, and gives the time from one to the other on the device's clock, idle time
// included. They may be of different streams, and the time is negative if `end` came first. Throws
// InvalidArgument unless both were marked with Timing::kOn on one device, and under
// Sequence::Record. Throws Unsupported if the driver keeps no time.
std::chrono::nanoseconds TimeBetween(const Event& start, const Event& end);

// An in-order lane of work: an OpenCL queue, or a worker thread on CppCPU. Work on different
// streams may overlap; the device orders whatever conflicts. A Stream waits for its work when it
// goes.
class Stream {
 public:
  explicit Stream(std::shared_ptr<Device> device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // The point after everything submitted to this stream so far. Throws InvalidArgument under
  // Sequence::Record.
  Event Mark(Timing timing = Timing::kOff);

  // Waits for everything submitted to this stream so far.
  void Sync();

 private:
  friend class StreamScope;

  std::shared_ptr<Device> device_;
  std::shared_ptr<internal::Lane> lane_;
};

// While it lives, what this thread submits to the stream's device goes to `stream`. Scopes nest.
// Throws InvalidArgument under Sequence::Record and inside an Exec.
class StreamScope {
 public:
  explicit StreamScope(Stream& stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();
};

// Lets long waits be interrupted, as by Ctrl-C. A thread that waits for a device, a stream, an
// event or a result calls `check` about 20 times a second, holding no lock. If that throws, so does
// the wait, and the work goes on. Null, the default, is a little quicker to notice the end.
void SetInterruptCheck(void (*check)());

}  // namespace cleat
