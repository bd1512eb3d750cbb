#pragma once

#include <optional>

#include "cleat/ops/view.h"

namespace cleat::ops {

// q[batch, heads, queries, size], and k and v[batch, key heads, keys, size], have one type, which y
// and dy have too. Consecutive heads share a key head. `size` is at most 256, and a length at most
// 2^30. They may be slices of one matrix, as may their gradients.
struct AttentionInputs {
  View q = {};
  View k = {};
  View v = {};
  // Optional, and broadcast to [batch, heads, queries, keys]. Bools say which keys a query sees,
  // and floats are added to the scores. Hidden keys and values must be finite all the same.
  View mask = {};
};

struct AttentionOutputs {
  View y = {};  // Of q's shape. A query that sees no key gives zeros.
  // Optional, for the backward pass: [batch, heads, queries, 2] in ArithmeticOf(q.dtype()). The two
  // add up to log2 of the sum that the query's softmax divides by, or to infinity if it sees no
  // key. The first is the largest score times log2(e), which after a mask could absorb the second.
  View log_sums = {};
  // Optional, for the backward pass with dropout: i64[batch, heads], from which that follows.
  View seeds = {};
};

struct AttentionOptions {
  // Whether query i sees only the keys up to first_position + i. With a cache of earlier keys,
  // first_position is their number.
  bool causal = false;
  int64_t first_position = 0;
  std::optional<double> scale = std::nullopt;  // By default, 1 / sqrt(size).
  // The probability that a weight is multiplied by 0, and not by 1 / (1 - dropout). One seed drops
  // the same weights on every device.
  double dropout = 0;
};

// y = softmax(q * transpose(k) * scale) * v. The scores are never stored.
void Attention(const Target& target, const AttentionInputs& inputs, const AttentionOutputs& outputs,
               const AttentionOptions& options = {});

struct AttentionBackwardInputs {
  View dy = {};
  View q = {};
  View k = {};
  View v = {};
  View mask = {};
  View y = {};
  View log_sums = {};
  View seeds = {};  // With dropout.
};

struct AttentionGradients {
  Gradient dq = {};
  Gradient dk = {};
  Gradient dv = {};
  Gradient dmask = {};  // For a mask of floats. This one takes scratch memory for all the scores.
};

void AttentionBackward(const Target& target, const AttentionBackwardInputs& inputs,
                       const AttentionGradients& gradients, const AttentionOptions& options = {});

}  // namespace cleat::ops
