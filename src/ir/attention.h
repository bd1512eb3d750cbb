#pragma once

#include <algorithm>
#include <optional>

#include "ir/view.h"

namespace cleat::internal {

// As cleat::Attention, or with a gradient, its backward pass. The matrices are [batch, heads,
// length, size], with any strides. None is empty, and those that are read have one type.
struct Attention {
  static constexpr std::string_view kKind = "attention";
  static constexpr int64_t kLargestHead = 256;

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  struct Gradient {
    View dy;
    View dq;
    View dk;
    View dv;
  };

  // Multiplies each weight by 0 or by 1 / (1 - probability). Forward and backward kernels meet the
  // weights in different orders, so the choice is a hash of the place, which is far cheaper than
  // Philox.
  struct Dropout {
    uint32_t threshold() const {
      return static_cast<uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1));
    }
    double kept_factor() const { return probability < 1 ? 1 / (1 - probability) : 0; }

    // A weight is kept unless this is below the threshold. `place` is query * keys + key.
    static uint32_t Hash(uint64_t seed, uint64_t place) {
      uint32_t hash = static_cast<uint32_t>(place + seed) * 0x9e3779b1U;
      hash = (hash ^ hash >> 16) * 0x21f0aaadU + static_cast<uint32_t>(seed >> 32);
      return (hash ^ hash >> 15) * 0x735a2d97U;
    }

    double probability;
    View seeds;  // Packed i64[batch, heads].
  };

  int64_t batch() const { return q.shape[0]; }
  int64_t heads() const { return q.shape[1]; }
  int64_t key_heads() const { return k.shape[1]; }
  int64_t queries() const { return q.shape[2]; }
  int64_t keys() const { return k.shape[2]; }
  int64_t size() const { return q.shape[3]; }
  int64_t multiply_adds() const;  // Were no score computed twice, or past its causal offset.
  DType arithmetic() const { return log_sums.dtype; }

  std::string_view name;
  View q;
  View k;
  View v;
  // These two are written, or with a gradient read.
  View y;
  // Packed [batch, heads, queries, 2]: the logarithm, to base 2, of the
  // sum that each softmax divides by. It has two terms, since a mask can make the first, the
  // largest score, so large that it would absorb the rest. That is infinite for a query that sees
  // nothing.
  View log_sums;
  double scale;
  int64_t causal_offset;     // Query i sees no key past i + causal_offset. From -queries to keys.
  std::optional<View> mask;  // [batch, heads, queries, keys]
  std::optional<Gradient> gradient = std::nullopt;
  std::optional<Dropout> dropout = std::nullopt;
  // With a gradient, that of each score: packed, and of the mask's shape. Some of those that are
  // past the causal offset are not written.
  std::optional<View> dscores = std::nullopt;
};

}  // namespace cleat::internal
