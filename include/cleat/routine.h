#pragma once

#include <memory>
#include <vector>

#include "cleat/device.h"

namespace cleat {

// A sequence with parameters: ops that are recorded and fused once, and then run over other blocks
// each time, as a compiled graph is. It holds no memory between runs, but for the blocks that it
// uses and that are not parameters. Use a Routine from one thread at a time.
//
//   Routine routine(device);                      // Recording begins.
//   Tensor y = Relu(MatMul(x, w) + 1);
//   routine.Define({x.block(), y.block()});       // It ends, and nothing has run.
//   routine.Run({other_x.block(), other_y.block()});
class Routine {
 public:
  // Records the calling thread until Define, with the rules of Sequence::Record.
  explicit Routine(std::shared_ptr<Device> device);
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  ~Routine();

  // Ends the recording, and builds its kernels. A block that was made during it, that nobody holds
  // now and that is no parameter, is a temporary. Throws Unsupported if anything was recorded but
  // ops on blocks that this device allocated in its own memory.
  void Define(const std::vector<Block*>& parameters);

  // Submits it to the current stream, with each argument in the place of its parameter. Throws
  // InvalidArgument unless each is a block that this device allocated in its own memory, at least
  // as large as its parameter, and given only once if it is written.
  //
  // Random ops that were recorded under a ThreadContext::rand_state need one now too. They take its
  // seed, and add its count of draws to their own. It is for the caller to count that up.
  void Run(const std::vector<Block*>& arguments);

  // The same, but a block that has no other owner is freed as soon as the run has done with it.
  void RunAndRelease(std::vector<SharedBlock> arguments);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace cleat
