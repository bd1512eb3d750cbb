#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "cleat/device.h"

namespace cleat {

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
  Event(std::shared_ptr<internal::Lane> lane, uint64_t serial);

  std::shared_ptr<internal::Lane> lane_;
  uint64_t serial_ = 0;
};

// An in-order lane of work: an OpenCL queue, or a worker thread on CppCPU. Work on different
// streams may overlap; the device orders whatever conflicts. A Stream waits for its work when it
// goes.
class Stream {
 public:
  explicit Stream(std::shared_ptr<Device> device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // The point after everything submitted to this stream so far.
  Event Mark();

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
