#pragma once

#include <optional>

#include "ir/map.h"

namespace cleat::internal {

// Reduces the last node of a formula over the trailing axes of its domain. The leading axes, which
// are kept, are the output's shape.
struct Reduce {
  static constexpr std::string_view kKind = "reduce";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  // NaN wins every comparison. The kArg kinds give the first winner's row-major index among the
  // reduced elements.
  enum class Kind { kSum, kMax, kMin, kArgMax, kArgMin };

  bool gives_index() const { return kind == Kind::kArgMax || kind == Kind::kArgMin; }
  bool wants_largest() const { return kind == Kind::kMax || kind == Kind::kArgMax; }

  DType type() const { return formula.nodes.back().type; }

  // How many elements go into each output.
  int64_t length() const;

  // The output as a view of the whole domain, which stands still along the reduced axes.
  View OutputOverDomain() const;

  Kind kind;
  Formula formula;
  View output;
  int64_t divisor = 1;  // Of a floating-point sum.
  // Fixes ReadsAcrossOutputs. With the sizes, that is all that the order of additions depends on.
  std::optional<bool> across = std::nullopt;
};

// What an op with an empty domain comes to: 0, or NaN if that is divided by 0.
Map EmptyReduction(const Reduce& reduce);

// Merges axes, leaving at least one kept and one reduced.
void SimplifyAxes(Reduce& reduce);

// Whether neighbouring outputs read neighbouring elements, as column sums do.
// If not, it is the elements of one output that are neighbours.
bool ReadsAcrossOutputs(Reduce reduce);

// An order of the domain's axes: if `across`, with the reduced ones first.
Shape AxesInReadingOrder(const Reduce& reduce, bool across);

}  // namespace cleat::internal
