#pragma once

#include <optional>

#include "ir/view.h"

namespace cleat::internal {

// destination[scatter[i]] = source[gather[i]] for each row i, between any two places, converting as
// a Map does. Without a list, a side takes its rows in order. The views may overlap, as in memmove.
// An index out of range is reported as a fault, and never followed.
struct Copy {
  static constexpr std::string_view kKind = "copy";

  void Visit(const ViewVisitor& visit);
  void Validate() const;
  bool may_fault() const { return has_indices(); }

  bool has_indices() const { return gather || scatter; }

  // The shape of what moves.
  Shape domain() const;

  // Whether it moves one run of bytes unchanged.
  bool IsPlain() const;

  std::string_view name;
  View destination;
  View source;
  std::optional<View> gather = std::nullopt;  // One integer for each row, in any place.
  std::optional<View> scatter = std::nullopt;
};

}  // namespace cleat::internal
