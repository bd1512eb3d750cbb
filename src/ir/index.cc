#include "ir/index.h"

#include <array>

namespace cleat::internal {

void Index::Visit(const ViewVisitor& visit) {
  visit(table, Access::kRead);
  visit(indices, Access::kRead);
  visit(values, scatters ? Access::kRead : Access::kWrite);
  if (scatters) visit(table, Access::kWrite);
}

void Index::Validate() const {
  Require(!IsFloating(indices.dtype) && indices.dtype != DType::kBool,
          "{}: indices must be integers, got {}", name, indices);
  const View& written = scatters ? table : values;
  RequireApart(name, written, indices);
  RequireApart(name, written, scatters ? values : table);
}

void SimplifyAxes(Index& index) {
  const int64_t limit = index.limit();
  index.table.shape[index.axis] = index.values.shape[index.axis];
  const std::array views = {&index.values, &index.indices, &index.table};
  const auto has_room = [&] { return index.values.rank() < Shape::kMaxRank; };
  if (index.axis + 1 < index.values.rank() || has_room()) {
    MergeAxes(views, index.axis + 1, index.values.rank());
  }
  if (index.axis > 0 || has_room()) index.axis = MergeAxes(views, 0, index.axis);
  index.table.shape[index.axis] = limit;
}

}  // namespace cleat::internal
