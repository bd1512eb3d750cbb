#pragma once

#include "op/map.h"

namespace cleat::internal {

// Folds the last node of a formula over the trailing axes of its domain. The leading axes, which
// are kept, are the output's shape.
struct Reduce {
  static constexpr std::string_view kKind = "reduce";

  // NaN wins every comparison. The kArg kinds give the first winner's row-major index among the
  // folded elements.
  enum class Fold { kSum, kMax, kMin, kArgMax, kArgMin };

  bool gives_index() const { return fold == Fold::kArgMax || fold == Fold::kArgMin; }
  bool wants_largest() const { return fold == Fold::kMax || fold == Fold::kArgMax; }

  // How many elements go into each output.
  int64_t length() const;

  // The output as a view of the whole domain, which stands still along the folded axes.
  View OutputOverDomain() const;

  Fold fold;
  Formula formula;
  View output;
  bool average = false;  // Divides a floating-point sum by length().
};

// What an op with an empty domain comes to: sums of 0 and averages of NaN.
Map EmptyReduction(const Reduce& reduce);

// Merges axes, leaving at least one kept and one folded.
void SimplifyAxes(Reduce& reduce);

// For a simplified op: whether neighbouring outputs read neighbouring elements, as column sums do.
// If not, it is the elements of one output that are neighbours.
bool ReadsAcrossOutputs(const Reduce& reduce);

}  // namespace cleat::internal
