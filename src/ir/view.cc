#include "ir/view.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace cleat::internal {
namespace {

// The axis of more than one element that takes the longest steps; -1 if there is none.
int Outermost(const View& view) {
  int found = -1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] < 2 || view.strides[axis] == 0) continue;
    if (found < 0 || view.strides[axis] > view.strides[found]) found = axis;
  }
  return found;
}

bool FillsItsRange(const View& view) {
  return view.Extent() <= 1 || (IsWritable(view) && view.Extent() == view.count());
}

}  // namespace

View View::Packed(BlockImpl* block, DType dtype, const Shape& shape, int64_t offset) {
  return {block, dtype, offset, shape, PackedStrides(shape)};
}

bool View::IsPacked() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return count() == 0;
    expected *= shape[axis];
  }
  return true;
}

int64_t View::Extent() const {
  int64_t extent = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 0) return 0;
    extent += (shape[axis] - 1) * strides[axis];
  }
  return extent;
}

std::pair<int64_t, int64_t> View::ByteRange() const {
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  return {offset * size, (offset + Extent()) * size};
}

View View::Permuted(const Shape& order) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[static_cast<int>(order[axis])];
    result.strides[axis] = strides[static_cast<int>(order[axis])];
  }
  return result;
}

View View::Transposed() const {
  View result = *this;
  std::swap(result.shape[rank() - 2], result.shape[rank() - 1]);
  std::swap(result.strides[rank() - 2], result.strides[rank() - 1]);
  return result;
}

View View::Sliced(int axis, int64_t begin, int64_t end) const {
  View result = *this;
  result.shape[axis] = end - begin;
  if (result.Extent() > 0) result.offset += begin * strides[axis];
  return result;
}

View View::WithoutAxis(int axis) const {
  View result{block, dtype, offset, {}, {}};
  for (int other = 0; other < rank(); ++other) {
    if (other == axis) continue;
    result.shape.push_back(shape[other]);
    result.strides.push_back(strides[other]);
  }
  return result;
}

View View::WithAxis(int axis) const {
  View result{block, dtype, offset, {}, {}};
  for (int i = 0; i <= rank(); ++i) {
    result.shape.push_back(i == axis ? 1 : shape[i - (i > axis ? 1 : 0)]);
    result.strides.push_back(i == axis ? 0 : strides[i - (i > axis ? 1 : 0)]);
  }
  return result;
}

View View::WithoutRepeats(int kept_axis) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis != kept_axis && strides[axis] == 0) result.shape[axis] = 1;
  }
  return result;
}

std::optional<View> View::Reshaped(const Shape& target) const {
  if (IsPacked()) return Packed(block, dtype, target, offset);
  View result = Packed(block, dtype, target, offset);
  View merged = *this;
  MergeAxes(std::array{&merged}, 0, rank());
  // From the last axis, each of the target's has to fit within one merged axis.
  int source = merged.rank() - 1;
  int64_t taken = 1;
  for (int axis = target.rank() - 1; axis >= 0; --axis) {
    if (taken == merged.shape[source] && source > 0) {
      --source;
      taken = 1;
    }
    result.strides[axis] = merged.strides[source] * taken;
    taken *= target[axis];
    if (merged.shape[source] % taken != 0) return std::nullopt;
  }
  return result;
}

View View::BroadcastTo(std::string_view op, const Shape& target) const {
  if (shape == target) return *this;
  const int added = target.rank() - rank();
  View result{block, dtype, offset, target, target};
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < target.rank(); ++axis) {
    const int64_t size = axis < added ? 1 : shape[axis - added];
    fits = size == 1 || size == target[axis];
    result.strides[axis] = size == 1 ? 0 : strides[axis - added];
  }
  Require(fits, "{}: {} does not broadcast to {}", op, shape, target);
  return result;
}

std::string ToString(const View& view) { return fmt::format("{}{}", view.dtype, view.shape); }

bool AreIdentical(const View& a, const View& b) {
  if (a.block != b.block || a.dtype != b.dtype || a.offset != b.offset || a.shape != b.shape) {
    return false;
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool MayOverlap(const View& a, const View& b) {
  if (a.block != b.block) return false;
  const auto [a_begin, a_end] = a.ByteRange();
  const auto [b_begin, b_end] = b.ByteRange();
  return std::max(a_begin, b_begin) < std::min(a_end, b_end);
}

bool Overlap(const View& a, const View& b) {
  if (!MayOverlap(a, b)) return false;
  if (FillsItsRange(a) && FillsItsRange(b)) return true;
  const auto step = [](const View& view, int axis) {
    return axis < 0 ? 0 : view.strides[axis] * static_cast<int64_t>(SizeOf(view.dtype));
  };
  const int a_axis = Outermost(a);
  const int b_axis = Outermost(b);
  if (step(a, a_axis) < step(b, b_axis)) return Overlap(b, a);
  if (step(a, a_axis) == step(b, b_axis)) {
    // Slices of the same rows meet in the first row or in none.
    const View a_row = a.WithoutAxis(a_axis);
    const View b_row = b.WithoutAxis(b_axis);
    const int64_t span = std::max(a_row.ByteRange().second, b_row.ByteRange().second) -
                         std::min(a_row.ByteRange().first, b_row.ByteRange().first);
    if (span <= step(a, a_axis)) return Overlap(a_row, b_row);
  }
  const int64_t size = a.shape[a_axis];
  return Overlap(a.Sliced(a_axis, 0, size / 2), b) || Overlap(a.Sliced(a_axis, size / 2, size), b);
}

void RequireApart(std::string_view op, const View& output, const View& other) {
  Require(!MayOverlap(output, other),
          "{}: the output {} at element {} overlaps the addresses of the operand {} at element {}",
          op, output, output.offset, other, other.offset);
}

void RequireInBounds(std::string_view op, const View& view) {
  Require(view.strides.rank() == view.rank(), "{}: shape {} needs {} strides, got {}", op,
          view.shape, view.rank(), view.strides);
  bool fits = view.offset >= 0;
  int64_t last = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis) {
    Require(view.strides[axis] >= 0, "{}: strides must not be negative, got {}", op, view.strides);
    int64_t reach = 0;
    fits &= !__builtin_mul_overflow(view.shape[axis] - 1, view.strides[axis], &reach) &&
            !__builtin_add_overflow(last, reach, &last);
  }
  const auto available =
      static_cast<int64_t>(view.block->size() >> std::countr_zero(SizeOf(view.dtype)));
  Require((fits && last < available) || (view.count() == 0 && view.offset >= 0),
          "{}: {} with strides {} at element {} does not fit in {}", op, view, view.strides,
          view.offset, *view.block);
}

bool IsWritable(const View& view) {
  if (view.IsPacked()) return true;
  // Each axis must step over everything that the finer axes reach.
  std::array<std::pair<int64_t, int64_t>, Shape::kMaxRank> axes{};
  for (int axis = 0; axis < view.rank(); ++axis)
    axes[axis] = {view.strides[axis], view.shape[axis]};
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (size <= 1) continue;
    if (stride <= reach) return false;
    reach += (size - 1) * stride;
  }
  return true;
}

void SortAxes(std::span<View* const> views) {
  const View& lead = *views[0];
  if (lead.IsPacked()) return;
  std::array<int64_t, Shape::kMaxRank> axes{};
  std::iota(axes.begin(), axes.end(), 0);
  std::stable_sort(axes.begin(), axes.begin() + lead.rank(), [&](int64_t a, int64_t b) {
    return lead.strides[static_cast<int>(a)] > lead.strides[static_cast<int>(b)];
  });
  const Shape order(std::span(axes.data(), lead.rank()));
  for (View* view : views) *view = view->Permuted(order);
}

bool FollowView(std::span<View* const> views, const View& seen) {
  if (views[0]->block != seen.block || views[0]->dtype != seen.dtype) return false;
  SortAxes(views);
  MergeAxes(views, 0, views[0]->rank());
  const View lead = *views[0];

  // A distance in memory, as steps along each of the lead's axes. Together, the steps to seen's
  // first element and along its axes must stay within the lead's shape.
  Shape room = lead.shape;
  const auto steps_for = [&](int64_t distance, int64_t times) -> std::optional<Shape> {
    Shape steps = lead.shape;
    for (int axis = 0; axis < lead.rank(); ++axis) {
      steps[axis] = lead.strides[axis] > 0 ? distance / lead.strides[axis] : 0;
      distance -= steps[axis] * lead.strides[axis];
      room[axis] -= steps[axis] * times;
      if (steps[axis] < 0 || room[axis] < 1) return std::nullopt;
    }
    return distance == 0 ? std::optional(steps) : std::nullopt;
  };
  const std::optional<Shape> start = steps_for(seen.offset - lead.offset, 1);
  if (!start) return false;
  std::array<Shape, Shape::kMaxRank> steps;
  for (int axis = 0; axis < seen.rank(); ++axis) {
    const int64_t size = seen.shape[axis];
    const std::optional<Shape> along = steps_for(size > 1 ? seen.strides[axis] : 0, size - 1);
    if (!along) return false;
    steps[axis] = *along;
  }

  for (View* view : views) {
    const auto distance = [strides = view->strides](const Shape& taken) {
      return std::inner_product(taken.begin(), taken.end(), strides.begin(), int64_t{0});
    };
    view->offset += distance(*start);
    view->shape = view->strides = seen.shape;
    for (int axis = 0; axis < seen.rank(); ++axis) view->strides[axis] = distance(steps[axis]);
  }
  return true;
}

int MergeAxes(std::span<View* const> views, int first, int last) {
  if (last - first == 1 && views[0]->shape[first] != 1) return 1;
  const Shape shape = views[0]->shape;
  Shape sizes;
  Shape sources;  // For each axis of the result, the axis whose stride it takes, or -1 for none.
  const auto keep = [&](int64_t size, int source) {
    sizes.push_back(size);
    sources.push_back(source);
  };
  for (int axis = 0; axis < first; ++axis) keep(shape[axis], axis);
  for (int axis = first; axis < last; ++axis) {
    if (shape[axis] == 1) continue;
    const int top = sizes.rank() - 1;
    const auto continues = [&](const View* view) {
      return view->strides[static_cast<int>(sources[top])] == view->strides[axis] * shape[axis];
    };
    if (top >= first && std::all_of(views.begin(), views.end(), continues)) {
      sizes[top] *= shape[axis];
      sources[top] = axis;
    } else {
      keep(shape[axis], axis);
    }
  }
  if (sizes.rank() == first) keep(1, -1);
  const int left = sizes.rank() - first;
  for (int axis = last; axis < shape.rank(); ++axis) keep(shape[axis], axis);

  for (View* view : views) {
    Strides strides;
    for (const int64_t source : sources) {
      strides.push_back(source < 0 ? 0 : view->strides[static_cast<int>(source)]);
    }
    view->shape = sizes;
    view->strides = strides;
  }
  return left;
}

}  // namespace cleat::internal
