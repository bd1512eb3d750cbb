#pragma once

#include <vector>

#include "ir/map.h"

namespace cleat::internal {

// A few Maps of any formulas, so small that each would be all launch. None is empty or positional,
// and none writes what another uses.
struct MapBundle {
  static constexpr std::string_view kKind = "small maps";
  static constexpr size_t kMostMembers = 3;
  static constexpr int64_t kMostElementsEach = 1 << 15;

  void Visit(const ViewVisitor& visit) {
    for (Map& map : maps) map.Visit(visit);
  }
  void Validate() const {
    for (const Map& map : maps) map.Validate();
  }

  std::string_view name;
  std::vector<Map> maps;
};

}  // namespace cleat::internal
