#pragma once

#include "ir/combination.h"
#include "ir/view.h"

namespace cleat::internal {

// y[o][i][n] combines x[o][0][n] to x[o][i][n], or if it reverses, those from the last back to i.
// Both are packed, of one arithmetic type, and not empty.
struct Scan {
  static constexpr std::string_view kKind = "scan";

  void Visit(const ViewVisitor& visit) {
    visit(x, Access::kRead);
    visit(y, Access::kWrite);
  }
  void Validate() const {
    if (!AreIdentical(x, y)) RequireApart(name, y, x);
  }

  std::string_view name;
  Combination how;
  View x;
  View y;
  bool reverses = false;
};

}  // namespace cleat::internal
