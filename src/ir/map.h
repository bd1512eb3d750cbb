#pragma once

#include <vector>

#include "ir/formula.h"

namespace cleat::internal {

// Stores nodes of a formula, for each element of its domain. Conversion to an integer type
// truncates, and saturates if it starts from a float, with NaN becoming 0.
struct Map {
  static constexpr std::string_view kKind = "map";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  struct Output {
    View
        view;  // Of the domain's shape. Shares elements only with an input that it is identical to.
    NodeId node;
  };

  void Store(const View& view, Expr value) { outputs.push_back({view, value.node}); }

  // Drops what no output rests on.
  bool HasUnusedNodes() const;
  void Prune();

  Formula formula;
  std::vector<Output> outputs = {};
};

// The type that a conversion passes through.
DType ConversionArithmetic(DType destination, DType source);

// A Map that copies `source`, broadcast, into `destination`, converting on the way.
Map ConversionMap(std::string_view name, const View& destination, const View& source);

// Reorders and merges axes so that the first output is walked in memory order, with few axes.
void SimplifyAxes(Map& map);

// The epilogue of an op that only stores what it computes.
Map StoringAccumulator(std::string_view name, DType arithmetic, const View& result);
// An epilogue with its kAccumulator node replaced by a load from `product`, or by 0.
Map ReadingAccumulator(Map map, const View& product);
Map WithZeroAccumulator(Map map);

}  // namespace cleat::internal
