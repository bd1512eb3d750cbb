#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cleat/device.h"
#include "cleat/stream.h"

namespace cleat {

// Work that is recorded once and run many times. Before the first run its kernels are chosen and
// their arguments bound; after that a run only enqueues. It keeps the blocks that it uses alive.
//
// Host values are frozen when recorded, so keep what changes between runs in blocks or tensors.
// Use a Sequence from one thread at a time.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<Device> device);
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  // Calls `callback`, and appends what this thread submits to the device meanwhile instead of
  // running it. Reading a result, waiting, recording, running a sequence or switching streams
  // inside it throws InvalidArgument. If `callback` throws, the sequence stays as it was.
  Sequence& Record(const std::function<void()>& callback);

  // Runs the sequence on the current stream and waits for it.
  Sequence& Run();

  // Submits the sequence to the current stream, like any other op: work and reads that conflict
  // with it follow it without a wait. CppCPU's default stream is the calling thread, so there the
  // sequence runs on a stream of its own.
  Event RunAsync();

  // The launches that a run makes, one a line.
  std::string Describe();

 private:
  struct State;

  Event Submit();

  std::unique_ptr<State> state_;
};

}  // namespace cleat
