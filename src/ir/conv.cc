#include "ir/op.h"

namespace cleat::internal {

void Visit(Conv& op, const ViewVisitor& visit) {
  for (View* view : {&op.x, &op.w, &op.y}) {
    if (view != &op.result()) {
      visit(*view, Access::kRead);
    } else if (!op.epilogue) {
      visit(*view, Access::kWrite);
    }
  }
  if (op.epilogue) Visit(*op.epilogue, visit);
  if (op.channel_sums) visit(*op.channel_sums, Access::kWrite);
}

void ValidateRules(const Conv& op) {
  Require(IsFloating(op.result().dtype), "{}: the result cannot be stored as {}", op.name,
          op.result().dtype);
  for (const View* view : {&op.x, &op.w, &op.y}) {
    RequireImageFits(op.name, *view);
    if (view != &op.result()) RequireApart(op.name, op.result(), *view);
    if (op.channel_sums) RequireApart(op.name, *op.channel_sums, *view);
  }
}

View ByGroups(const View& view, int axis, int64_t groups) {
  const int64_t each = view.shape[axis] / groups;
  View result{view.block, view.dtype, view.offset, {groups}, {}};
  result.strides.push_back(groups > 1 ? each * view.strides[axis] : 0);
  for (int i = 0; i < view.rank(); ++i) {
    result.shape.push_back(i == axis ? each : view.shape[i]);
    result.strides.push_back(view.strides[i]);
  }
  return result;
}

}  // namespace cleat::internal
