#pragma once

#include <vector>

#include "ir/view.h"

namespace cleat::internal {

// One number for each of many packed vectors of one type, in a few launches. An empty one gives 0.
struct Magnitudes {
  static constexpr std::string_view kKind = "magnitudes";

  enum class Kind { kSum, kSumOfSquares, kLargest };

  void Visit(const ViewVisitor& visit) {
    for (View& member : members) visit(member, Access::kRead);
    visit(y, Access::kWrite);
  }
  void Validate() const {
    for (const View& member : members) RequireApart(name, y, member);
  }

  std::string_view name;
  Kind kind;
  std::vector<View> members;
  View y;  // Packed, and f32 or f64.
};

}  // namespace cleat::internal
