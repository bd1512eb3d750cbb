#include <array>

#include "ir/op.h"

namespace cleat::internal {

void Visit(Index& op, const ViewVisitor& visit) {
  visit(op.table, Access::kRead);
  visit(op.indices, Access::kRead);
  visit(op.values, op.scatters ? Access::kRead : Access::kWrite);
  if (op.scatters) visit(op.table, Access::kWrite);
}

void ValidateRules(const Index& op) {
  Require(!IsFloating(op.indices.dtype) && op.indices.dtype != DType::kBool,
          "{}: indices must be integers, got {}", op.name, op.indices);
  const View& written = op.scatters ? op.table : op.values;
  RequireApart(op.name, written, op.indices);
  RequireApart(op.name, written, op.scatters ? op.values : op.table);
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
