#pragma once

#include <optional>

#include "ir/map.h"
#include "ir/window.h"

namespace cleat::internal {

// The three matmuls that tie together images x, weights w[outputs, down, across, inputs / groups]
// and images y, which have a pixel for each position of the window. All have any strides. The two
// operands have one floating-point type, and the result has any.
struct Conv {
  static constexpr std::string_view kKind = "conv";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  enum class Finds {
    kY,  // The convolution.
    kX,  // Its transpose, which is x's gradient if y is a gradient.
    kW,  // The weights' gradient, likewise.
  };

  const View& result() const { return finds == Finds::kY ? y : finds == Finds::kX ? x : w; }
  DType operands() const { return finds == Finds::kY ? x.dtype : y.dtype; }
  int64_t multiply_adds() const { return y.count() * TapCount(window) * w.shape[3]; }
  bool IsDepthwise() const { return groups > 1 && groups == x.shape[3] && groups == y.shape[3]; }
  Map Epilogue() const { return epilogue.value_or(StoringAccumulator(name, sums, result())); }

  std::string_view name;
  Finds finds;
  View x;
  View w;
  View y;
  Window window;
  int64_t groups;
  DType sums;                                  // kF32 or kF64.
  std::optional<Map> epilogue = std::nullopt;  // As a Gemm's.
  // With kW, receives the sum of each channel of y: a bias's gradient.
  std::optional<View> channel_sums = std::nullopt;
};

// The view with its `axis` of channels split into groups, which become its first axis.
View ByGroups(const View& view, int axis, int64_t groups);

}  // namespace cleat::internal
