#pragma once

#include "ir/view.h"

namespace cleat::internal {

// A stable sort along the last axis, in which NaN is the largest. All views are packed, and not
// empty. The outputs may be shorter than x, and then take the start of each row.
struct Sort {
  static constexpr std::string_view kKind = "sort";

  void Visit(const ViewVisitor& visit) {
    visit(x, Access::kRead);
    visit(values, Access::kWrite);
    visit(indices, Access::kWrite);
  }
  void Validate() const {
    RequireApart(name, values, x);
    RequireApart(name, indices, x);
  }

  int64_t length() const { return x.shape[x.rank() - 1]; }
  int64_t kept() const { return values.shape[x.rank() - 1]; }
  int64_t rows() const { return x.count() / length(); }

  std::string_view name;
  View x;  // Of an arithmetic type, as the values are.
  View values;
  View indices;  // i64
  bool descends = false;
};

}  // namespace cleat::internal
