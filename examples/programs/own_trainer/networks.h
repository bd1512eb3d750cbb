#pragma once

#include "arena.h"

namespace own {

// From a batch of inputs to its logits.
using Network = std::function<Variable(Tape&, const Array& inputs)>;

struct ConvNetSize {
  int64_t side;  // Of its images, which have one channel. A multiple of 4.
  int64_t channels;
  int64_t classes;
};

struct TransformerSize {
  int64_t vocabulary;
  int64_t length;
  int64_t width;
  int64_t heads;
  int64_t blocks;
};

// Two convolutions, the first with batch norm, each with ReLU and pooling; then a linear layer.
Network ConvNet(Arena& arena, const ConvNetSize& size);

// A decoder like GPT-2's, whose last layer has the weights of its embedding.
Network Transformer(Arena& arena, const TransformerSize& size);

}  // namespace own
