#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cleat/device.h"
#include "cleat/stream.h"

namespace cleat {

namespace internal {
class Recorder;
}  // namespace internal

// Work that is recorded once and run many times. Before the first run it is fused, given memory and
// bound; after that a run only enqueues. The results have the very bits of running its ops one by
// one, unless a driver gives a fused sum smaller work-groups than a plain one. It keeps the blocks
// that it uses alive.
//
// A tensor that is made under Record, and that nobody holds when Record returns, is a temporary:
// it may share memory with others, or never be stored. So keep the tensors that you want to read.
// Reading one before the sequence has run throws InvalidArgument, and each run writes it again.
//
// Host values are frozen when recorded, so keep what changes between runs in blocks or tensors.
// A run leaves each leaf with a gradient, or with none, as the recording did. Backward adds to a
// gradient only if there was one when it was recorded; otherwise a run that finds one throws.
// So does a run of a Backward after one of its leaves was frozen or thawed, or after any other
// change that the recording was told to Assume away. Use a Sequence from one thread at a time.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<Device> device);
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  // Calls `callback`, and appends what this thread submits to the device meanwhile instead of
  // running it. Reading a result, waiting, recording, running a sequence or switching streams
  // inside it throws InvalidArgument. So does work for another device, unless it only makes a
  // constant from values of the host's. If `callback` throws, the sequence stays as it was.
  Sequence& Record(const std::function<void()>& callback);

  // Runs the sequence on the current stream and waits for it.
  Sequence& Run();

  // Submits the sequence to the current stream, like any other op: work and reads that conflict
  // with it follow it without a wait. CppCPU's default stream is the calling thread, so there the
  // sequence runs on a stream of its own.
  Event RunAsync();

  // The launches that a run makes, one a line. Fused functions are joined by "+", and a temporary
  // has "@" and its place in the shared memory.
  std::string Describe();

  // Whether a run would throw, because of a change since it was recorded.
  bool IsStale() const;

  // For code whose work depends on a setting of the host's. Inside Record, it makes the sequence
  // stale for as long as `holds` gives false; `change` then says what happened. Only a recording's
  // first call for a `subject` counts, so code that sets the setting passes an empty function.
  static void Assume(const void* subject, std::string_view change, std::function<bool()> holds);

  // Whether the calling thread is inside Record.
  static bool IsRecording();

 private:
  friend class RecordScope;
  struct State;

  Event Submit();

  std::unique_ptr<State> state_;
};

// Sequence::Record without the callback. It records the calling thread until Commit, which appends
// that to the sequence. If it goes before that, the sequence stays as it was.
class RecordScope {
 public:
  explicit RecordScope(Sequence& sequence);
  RecordScope(const RecordScope&) = delete;
  RecordScope& operator=(const RecordScope&) = delete;
  ~RecordScope();

  void Commit();

 private:
  Sequence::State& state_;
  std::unique_ptr<internal::Recorder> recording_;
};

}  // namespace cleat
