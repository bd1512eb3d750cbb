#include "ir/resample.h"

namespace cleat::internal {

void Resample::Visit(const ViewVisitor& visit) {
  for (View* input : {&x, &firsts, &weights}) visit(*input, Access::kRead);
  visit(y, Access::kWrite);
}

std::array<View, 4> Resample::Operands() const {
  const auto along_axis = [&](View table) {
    while (table.rank() < y.rank() - axis) table = table.WithAxis(1);
    return table.BroadcastTo(name, y.shape);
  };
  std::array operands = {y, x.Sliced(axis, 0, 1).BroadcastTo(name, y.shape), along_axis(firsts),
                         along_axis(weights.WithoutAxis(1))};
  const std::array views = {&operands[0], &operands[1], &operands[2], &operands[3]};
  SortAxes(views);
  MergeAxes(views, 0, y.rank());
  return operands;
}

}  // namespace cleat::internal
