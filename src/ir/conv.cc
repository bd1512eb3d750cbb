#include "ir/conv.h"

namespace cleat::internal {

void Conv::Visit(const ViewVisitor& visit) {
  for (View* view : {&x, &w, &y}) {
    if (view != &result()) {
      visit(*view, Access::kRead);
    } else if (!epilogue) {
      visit(*view, Access::kWrite);
    }
  }
  if (epilogue) epilogue->Visit(visit);
  if (channel_sums) visit(*channel_sums, Access::kWrite);
}

void Conv::Validate() const {
  Require(IsFloating(result().dtype), "{}: the result cannot be stored as {}", name,
          result().dtype);
  for (const View* view : {&x, &w, &y}) {
    RequireImageFits(name, *view);
    if (view != &result()) RequireApart(name, result(), *view);
    if (channel_sums) RequireApart(name, *channel_sums, *view);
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
