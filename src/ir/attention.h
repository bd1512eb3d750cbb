#pragma once

#include <optional>

#include "ir/view.h"

namespace cleat::internal {

// As cleat::Attention, or with a gradient, its backward pass. The matrices are [batch, heads,
// length, size], with any strides. None is empty, and those that are read have one type.
struct Attention {
  static constexpr std::string_view kKind = "attention";
  static constexpr int64_t kLargestHead = 128;

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  struct Gradient {
    View dy;
    View dq;
    View dk;
    View dv;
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
};

}  // namespace cleat::internal
