#pragma once

#include "ir/map.h"

namespace cleat::internal {

// y = exp(x) / sum of exp(x) along the last axis, or the logarithm of that.
struct Softmax {
  static constexpr std::string_view kKind = "softmax";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  int64_t length() const { return x.shape[x.rank() - 1]; }
  int64_t rows() const { return x.count() / length(); }

  std::string_view name;
  View x;
  View y;  // Of x's shape. May overlap it only by being identical to it.
  DType arithmetic;
  bool logarithm = false;
};

// Makes the op's views matrices whose rows are adjacent elements, if their strides allow that.
bool MakeRows(Softmax& softmax);

}  // namespace cleat::internal
