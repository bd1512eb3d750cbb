#pragma once

#include <optional>

#include "ir/map.h"
#include "ir/window.h"

namespace cleat::internal {

// Pools each channel of images x over a window, into images y. Backward, y is a gradient, and x
// receives what it passes back. Both are floating-point, with any strides.
struct Pooling {
  static constexpr std::string_view kKind = "pooling";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  enum class Kind {
    kMax,              // The first of equals wins, and the last NaN.
    kMean,             // Over the taps that lie on the image.
    kMeanWithPadding,  // Over those that lie on it or on the padding at either end.
  };

  const View& source() const { return backward ? y : x; }
  const View& result() const { return backward ? x : y; }
  Map Epilogue() const { return epilogue.value_or(StoringAccumulator(name, arithmetic, result())); }
  DType WinnerType() const { return TapCount(window) <= 256 ? DType::kU8 : DType::kI32; }

  std::string_view name;
  Kind kind;
  bool backward;
  View x;
  View y;
  Window window;
  DType arithmetic;
  // For kMax, the number of each winning tap: packed, of y's shape and WinnerType. Backward it is
  // read. Forward it is written, if it is there.
  std::optional<View> winners = std::nullopt;
  std::optional<Map> epilogue = std::nullopt;  // As a Gemm's.
};

}  // namespace cleat::internal
