// One step of an LSTM or a GRU after its two matmuls, in one launch. A state is [batch, size].
// Gates are several such matrices side by side, in PyTorch's order: four for an LSTM, and three for
// a GRU.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

struct CellInputs {
  View input_gates = {};   // The input times its weights.
  View hidden_gates = {};  // The hidden state times its weights.
  View state = {};         // An LSTM's memory, or a GRU's hidden state.
  View input_bias = {};    // These two vectors are optional.
  View hidden_bias = {};
};

struct LstmOutputs {
  View hidden = {};
  View memory = {};
  View saved = {};  // Optional, for the backward pass: the gates after their activations.
};

void LstmCell(const Target& target, const CellInputs& inputs, const LstmOutputs& outputs);

struct LstmBackwardInputs {
  View dhidden = {};  // One of these two may be left out.
  View dmemory = {};
  View state = {};
  View memory = {};
  View saved = {};
};

// A bias's gradient is the sum of its gates' rows.
struct LstmGradients {
  Gradient dgates = {};  // Of the input's and the hidden state's alike.
  Gradient dstate = {};
};

void LstmCellBackward(const Target& target, const LstmBackwardInputs& inputs,
                      const LstmGradients& gradients);

struct GruOutputs {
  View hidden = {};
  // Optional, for the backward pass: [batch, 5 * size]. The gates after their activations, the
  // state, and its term of the last gate.
  View saved = {};
};

void GruCell(const Target& target, const CellInputs& inputs, const GruOutputs& outputs);

struct GruBackwardInputs {
  View dhidden = {};
  View saved = {};
};

struct GruGradients {
  Gradient dinput_gates = {};
  Gradient dhidden_gates = {};
  Gradient dstate = {};  // Without what it receives through the hidden gates.
};

void GruCellBackward(const Target& target, const GruBackwardInputs& inputs,
                     const GruGradients& gradients);

}  // namespace cleat::ops
