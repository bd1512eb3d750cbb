#pragma once

#include <vector>

#include "ir/map.h"

namespace cleat::internal {

// Maps with one formula over different tensors, as an optimizer makes for its parameters. Each has
// one axis and is not empty, and none writes what another uses.
struct MapBatch {
  static constexpr std::string_view kKind = "maps";

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  std::string_view name;
  std::vector<Map> maps;
};

// Whether they differ only in their sizes, addresses, strides and numbers.
bool HaveOneFormula(const Map& a, const Map& b);

}  // namespace cleat::internal
