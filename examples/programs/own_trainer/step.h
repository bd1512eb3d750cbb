#pragma once

#include "functions.h"
#include "networks.h"

namespace own {

// What a step reads and writes beside the arena. A recorded step always uses these same arrays, so
// each batch is copied into them.
struct Batch {
  Array inputs;
  Array labels;  // A vector, with one for each row of the logits.
  Array loss;
};

// One step of training. It is the same code whether it runs at once or is recorded.
inline void Step(cleat::Device& device, const Network& network, Arena& arena, const Batch& batch,
                 double learning_rate) {
  Tape tape(device);
  CrossEntropy(tape, network(tape, batch.inputs), batch.labels, batch.loss);
  tape.Backward();
  arena.Update(learning_rate);
}

}  // namespace own
