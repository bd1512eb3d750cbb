#pragma once

#include <optional>

#include "ir/view.h"

namespace cleat::internal {

// losses[r] = -weights[r] * log softmax(logits[r])[labels[r]], and in the same pass
// gradient[r][c] = scale * weights[r] * (softmax(logits[r])[c] - (c == labels[r])).
// A row with the ignored label has a loss of weights[r] * 0 and a gradient of 0. Any other label
// outside [0, classes) has a loss of NaN and a gradient of 0, and is reported as a fault.
struct CrossEntropy {
  static constexpr std::string_view kKind = "cross_entropy";

  void Visit(const ViewVisitor& visit);
  void Validate() const;
  static bool may_fault() { return true; }

  int64_t rows() const { return logits.shape[0]; }
  int64_t classes() const { return logits.shape[1]; }

  std::string_view name;
  View logits;                                  // [rows, classes], floating-point
  View labels;                                  // [rows], integers
  View losses;                                  // [rows], of the arithmetic type
  std::optional<View> gradient = std::nullopt;  // Of the logits' shape and type.
  std::optional<View> weights = std::nullopt;   // As the losses. Ones if there are none.
  std::optional<int64_t> ignored_label = std::nullopt;
  double scale = 1;
  // In place of weights: each is 1 over the number of rows whose label is not the ignored one.
  bool weighs_evenly = false;
};

}  // namespace cleat::internal
