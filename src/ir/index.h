#pragma once

#include <optional>

#include "ir/combination.h"
#include "ir/fault.h"
#include "ir/view.h"

namespace cleat::internal {

// For each element p of `values`, let q be p with its coordinate on `axis` replaced by indices[p].
// A gather sets values[p] = table[q]. A scatter combines values[p] into table[q], in row-major
// order of p so that results repeat exactly. An index out of range is reported as a fault: it
// gathers 0 and scatters nothing.
struct Index {
  static constexpr std::string_view kKind = "index";

  void Visit(const ViewVisitor& visit);
  void Validate() const;
  static bool may_fault() { return true; }

  int64_t limit() const { return table.shape[axis]; }

  bool moves_bits() const { return scatters.value_or(Combination::kLast) == Combination::kLast; }
  bool wraps() const { return fault == Fault::kIndex; }  // A negative index counts from the end.

  std::string_view name;
  std::optional<Combination> scatters;  // Nothing for a gather.
  int axis;
  View table;    // Of the values' type, and of their shape on the other axes.
  View indices;  // Integers, of the values' shape.
  View values;   // f64, f32 or i64, unless it only moves bits.
  Fault::Kind fault = Fault::kIndex;
};

// Leaves at least one merged axis before `axis` and one after it, where there is room for them.
void SimplifyAxes(Index& index);

}  // namespace cleat::internal
