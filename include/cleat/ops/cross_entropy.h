#pragma once

#include <optional>

#include "cleat/ops/view.h"

namespace cleat {

// What becomes of the losses of a batch.
enum class Reduction { kMean, kSum, kNone };

namespace ops {

using cleat::Reduction;

struct CrossEntropyInputs {
  View logits = {};   // [rows, classes]
  View labels = {};   // [rows], integers
  View weights = {};  // Optional. They broadcast to [rows], and multiply the losses.
};

// One of them may be left out.
struct CrossEntropyOutputs {
  View loss = {};  // [], or [rows] with Reduction::kNone.
  // The gradient for a dloss of 1, from the same pass over the logits. A step that ends
  // in this loss then needs no CrossEntropyBackward.
  Gradient dlogits = {};
};

struct CrossEntropyOptions {
  Reduction reduction =
      Reduction::kMean;  // A mean divides by the sum of the counted rows' weights.
  std::optional<int64_t> ignored_label = std::nullopt;  // A row that has it is not counted.
};

// -log softmax(logits[row])[labels[row]]. Any other label outside [0, classes) gives a NaN loss and
// no gradient, and the next wait or read throws OutOfRange.
void CrossEntropy(const Target& target, const CrossEntropyInputs& inputs,
                  const CrossEntropyOutputs& outputs, const CrossEntropyOptions& options = {});

struct CrossEntropyBackwardInputs {
  View dloss = {};
  View logits = {};
  View labels = {};
  View weights = {};
};

void CrossEntropyBackward(const Target& target, const CrossEntropyBackwardInputs& inputs,
                          const Gradient& dlogits, const CrossEntropyOptions& options = {});

}  // namespace ops
}  // namespace cleat
