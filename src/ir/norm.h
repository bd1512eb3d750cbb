#pragma once

#include <array>
#include <optional>

#include "ir/map.h"

namespace cleat::internal {

// Normalises each row of a matrix that is not empty. What its epilogue takes is
// (x - mean) * rstd, or with a gradient, that of x. Elements of a row, and of the weight, are
// adjacent.
struct Norm {
  static constexpr std::string_view kKind = "norm";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  struct Gradient {
    View dy;  // Of that times the weight.
    std::optional<View> weight;
    std::optional<View> by_weight = std::nullopt;  // These two are written, with any stride.
    std::optional<View> by_bias = std::nullopt;
  };

  int64_t rows() const { return x.shape[0]; }
  int64_t length() const { return x.shape[1]; }
  DType arithmetic() const { return rstd.dtype; }
  bool centres() const { return mean.has_value(); }
  Map Epilogue() const { return *epilogue; }

  std::string_view name;
  double epsilon;
  View x;
  // Packed [rows], of one type. Written, or with a gradient read. Without a mean, it is taken as 0.
  std::optional<View> mean;
  View rstd;                    // The reciprocal of the standard deviation.
  std::optional<Map> epilogue;  // As a Gemm's, and always there.
  std::optional<Gradient> gradient = std::nullopt;
  std::optional<std::array<View, 2>> addends = std::nullopt;  // If so, x is written as their sum.
};

}  // namespace cleat::internal
