#pragma once

#include "op/view.h"

namespace cleat::internal {

// Copies between views of one shape in any two places that the device can reach, converting as a
// Map does. They may overlap, as in memmove.
struct Copy {
  static constexpr std::string_view kKind = "copy";

  // Whether it moves one run of bytes unchanged.
  bool IsPlain() const;

  std::string_view name;
  View destination;
  View source;
};

}  // namespace cleat::internal
