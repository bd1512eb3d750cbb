// Embeddings, layer norm, RMS norm and attention, with the meanings of PyTorch's, and the
// conventions of cleat/functions.h.
#pragma once

#include <optional>

#include "cleat/tensor.h"

namespace cleat {

// Take(table, 0, indices), except that a negative index is out of range.
Tensor Embed(const Tensor& table, const Tensor& indices);

struct NormOptions {
  // Each has a floating-point value for each position of the last axis, or is undefined.
  Tensor weight = {};
  Tensor bias = {};
  double epsilon = 1e-5;
  std::optional<DType> dtype = std::nullopt;  // Of the result. By default, x's.
};

// (x - mean) / sqrt(variance + epsilon) * weight + bias, along the last axis. In a Sequence, a
// residual sum that gives x, and the one that x's gradient goes into, take no pass of their own.
Tensor LayerNorm(const Tensor& x, const NormOptions& options = {});

// The same with the mean taken as 0.
Tensor RmsNorm(const Tensor& x, const NormOptions& options = {});

struct AttentionOptions {
  // Whether query i sees only the keys up to first_position + i. With a cache of earlier keys,
  // first_position is their number.
  bool causal = false;
  int64_t first_position = 0;
  // Broadcasts to [batch, heads, queries, keys]; for padding it is [batch, 1, 1, keys]. Bools say
  // which keys a query sees. Floats are added to the scores, and have no gradient.
  Tensor mask = {};
  std::optional<double> scale = std::nullopt;  // By default, 1 / sqrt(size).
};

// softmax(q * transpose(k) * scale) * v, for q[batch, heads, queries, size], and k and v[batch,
// key heads, keys, size] of one type, with any strides. The scores are never stored. Consecutive
// heads share a key head. `size` is at most 256, and a length at most 2^30.
//
// A query that sees no key gives zeros. Hidden keys and values must be finite all the same. The
// result lies in memory as [batch, queries, heads, size], so joining its heads copies nothing.
Tensor Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {});

// The same for q, k and v that lie side by side, as one Linear gives them. Takes qkv[batch, length,
// (heads + 2 * key_heads) * size], and gives [batch, length, heads * size]. Its gradient is
// written in one piece, where slices' would be copied together.
Tensor PackedAttention(const Tensor& qkv, int64_t heads, int64_t key_heads,
                       const AttentionOptions& options = {});

}  // namespace cleat
