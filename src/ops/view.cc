#include "cleat/ops/view.h"

#include <algorithm>
#include <utility>

#include "ops/call.h"

namespace cleat::ops {
View::View(Block* block, DType dtype, const Shape& shape, int64_t offset, const Strides& strides)
    : block_(block), dtype_(dtype), offset_(offset), shape_(shape), strides_(strides) {
  constexpr std::string_view kName = "View";
  Require(block != nullptr, "{}: the block is null", kName);
  shape.count();  // Refuses sizes whose strides would overflow.
  if (strides.rank() == 0) strides_ = ir::PackedStrides(shape);
  RequireInBounds(kName, ToIr(*this));
  Require(block->place() != Place::kBorrowed ||
              reinterpret_cast<uintptr_t>(ir::Impl(*block).host()) % SizeOf(dtype) == 0,
          "{}: the borrowed memory is not aligned for {}", kName, dtype);
}

View::View(const ir::View& checked)
    : block_(checked.block),
      dtype_(checked.dtype),
      offset_(checked.offset),
      shape_(checked.shape),
      strides_(checked.strides) {}

ByteRange View::bytes() const {
  const auto [begin, end] = ToIr(*this).ByteRange();
  return {block_, begin, end};
}

bool View::IsPacked() const { return ToIr(*this).IsPacked(); }
bool View::IsDense() const { return IsWritable() && ToIr(*this).Extent() == count(); }
bool View::IsWritable() const { return ir::IsWritable(ToIr(*this)); }

View View::Permuted(const Shape& axes) const {
  Shape order = axes;
  bool is_valid = axes.rank() == rank();
  for (int i = 0; is_valid && i < axes.rank(); ++i) {
    order[i] = ir::NormalizeAxis("Permute", axes[i], rank());
    is_valid = std::count(order.begin(), order.begin() + i, order[i]) == 0;
  }
  Require(is_valid, "Permute: needs each axis of {} once, got {}", ToIr(*this), axes);
  return View(ToIr(*this).Permuted(order));
}

View View::Transposed(int axis_a, int axis_b) const {
  const int a = ir::NormalizeAxis("Transpose", axis_a, rank());
  const int b = ir::NormalizeAxis("Transpose", axis_b, rank());
  View view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

View View::Sliced(int axis, int64_t begin, int64_t end, int64_t step) const {
  Require(step > 0, "Slice: the step must be positive, got {}", step);
  axis = ir::NormalizeAxis("Slice", axis, rank());
  Require<OutOfRange>(0 <= begin && begin <= end && end <= shape_[axis],
                      "Slice: axis {} of {} has no positions [{}, {})", axis, ToIr(*this), begin,
                      end);
  ir::View view = ToIr(*this).Sliced(axis, begin, end);
  if (step > 1 && end > begin) {
    view.shape[axis] = (end - begin - 1) / step + 1;
    view.strides[axis] *= std::min(step, end - begin);
  }
  return View(view);
}

View View::Selected(int axis, int64_t position) const {
  axis = ir::NormalizeAxis("Select", axis, rank());
  Require<OutOfRange>(position >= 0 && position < shape_[axis],
                      "Select: axis {} of {} has no position {}", axis, ToIr(*this), position);
  return View(ToIr(*this).Sliced(axis, position, position + 1).WithoutAxis(axis));
}

View View::WithAxis(int axis) const {
  return View(ToIr(*this).WithAxis(ir::NormalizeAxis("WithAxis", axis, rank() + 1)));
}

View View::BroadcastTo(const Shape& shape, std::string_view name) const {
  shape.count();  // Refuses negative sizes.
  return View(ToIr(*this).BroadcastTo(name, shape));
}

std::optional<View> View::Reshaped(const Shape& shape) const {
  Require(shape.count() == count(), "Reshape: cannot make {} from {}", shape, shape_);
  const std::optional<ir::View> view = ToIr(*this).Reshaped(shape);
  return view ? std::optional(View(*view)) : std::nullopt;
}

std::string ToString(const View& view) { return view.defined() ? ToString(ToIr(view)) : "no view"; }

bool AreIdentical(const View& a, const View& b) {
  return a.block() == b.block() && AreIdentical(ToIr(a), ToIr(b));
}

bool MayOverlap(const View& a, const View& b) {
  return a.defined() && a.block() == b.block() && MayOverlap(ToIr(a), ToIr(b));
}

bool Overlap(const View& a, const View& b) { return MayOverlap(a, b) && Overlap(ToIr(a), ToIr(b)); }

}  // namespace cleat::ops
