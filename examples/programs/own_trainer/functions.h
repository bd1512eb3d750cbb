// Each runs an op forward, and leaves the op's backward pass on the tape.
#pragma once

#include "tape.h"

namespace own {

struct Affine {
  Variable weight;
  Variable bias;  // May be null.
};

Variable Add(Tape& tape, const Variable& a, const Variable& b);  // `b` may be broadcast.
Variable Relu(Tape& tape, const Variable& x);
Variable Gelu(Tape& tape, const Variable& x);
Variable Linear(Tape& tape, const Variable& x, const Affine& layer);
Variable Conv3x3(Tape& tape, const Variable& x, const Affine& layer);
Variable MaxPool2x2(Tape& tape, const Variable& x);
Variable Flatten(Tape& tape, const Variable& x);
Variable BatchNorm(Tape& tape, const Variable& x, const Affine& layer);  // By the batch alone.
Variable LayerNorm(Tape& tape, const Variable& x, const Affine& layer);
Variable Embed(Tape& tape, const Variable& table, const Array& tokens);

// From qkv[batch, length, 3 * width] to [batch, length, width].
Variable CausalAttention(Tape& tape, const Variable& qkv, int64_t heads);

// Stores the mean loss in `loss`, and gives the logits their gradient, from which Backward starts.
void CrossEntropy(Tape& tape, const Variable& logits, const Array& labels, const Array& loss);

}  // namespace own
