#pragma once

#include <optional>

#include "op/view.h"

namespace cleat::internal {

// losses[r] = -log softmax(logits[r])[labels[r]], and in the same pass
// gradient[r][c] = scale * (softmax(logits[r])[c] - (c == labels[r])).
// A label outside [0, classes) makes its row NaN and is reported as a fault.
struct CrossEntropy {
  static constexpr std::string_view kKind = "cross_entropy";

  int64_t rows() const { return logits.shape[0]; }
  int64_t classes() const { return logits.shape[1]; }

  std::string_view name;
  View logits;                   // [rows, classes], floating-point
  View labels;                   // [rows], integers
  View losses;                   // [rows], of the logits' arithmetic type
  std::optional<View> gradient;  // Of the logits' shape and type.
  double scale = 1;
};

}  // namespace cleat::internal
