// What every op takes: where it runs, and views of its operands.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cleat/device.h"
#include "cleat/dtype.h"
#include "cleat/shape.h"

namespace cleat::internal {
struct View;
}  // namespace cleat::internal

namespace cleat::ops {

// Typed elements in a block: element (i, j, ...) is at offset + i * strides[0] + j * strides[1] +
// ..., counted in elements. A view is a plain value, and does not own its block. The block has to
// live only through the call of an op, since work keeps what it needs.
class View {
 public:
  // No view: an operand that is left out.
  View() = default;

  // Row-major unless `strides` are given. Throws InvalidArgument if a number is negative, if the
  // elements do not fit in the block, or if borrowed memory is not aligned for them.
  View(Block* block, DType dtype, const Shape& shape, int64_t offset = 0,
       const Strides& strides = {});

  bool defined() const { return block_ != nullptr; }
  Block* block() const { return block_; }
  DType dtype() const { return dtype_; }
  int64_t offset() const { return offset_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.rank(); }
  int64_t count() const { return shape_.count(); }

  // From the first element to just past the last.
  ByteRange bytes() const;

  bool IsPacked() const;    // Row-major, with no gaps.
  bool IsDense() const;     // Packed in some order of its axes, as channels-last images are.
  bool IsWritable() const;  // Its strides keep all elements apart, as an output's must.

  // Other views of the same elements. A negative axis counts from the end.
  View Permuted(const Shape& axes) const;  // Axis i of the result is axes[i].
  View Transposed(int axis_a = -2, int axis_b = -1) const;
  View Sliced(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  View Selected(int axis, int64_t position) const;  // Drops the axis.
  View WithAxis(int axis) const;                    // Adds one of size 1.
  View BroadcastTo(const Shape& shape, std::string_view name = "View::BroadcastTo") const;

  // Nothing if strides cannot express the new shape, as they always can for a packed view.
  std::optional<View> Reshaped(const Shape& shape) const;

 private:
  explicit View(const internal::View& checked);

  Block* block_ = nullptr;
  DType dtype_ = DType::kF32;
  int64_t offset_ = 0;
  Shape shape_;
  Strides strides_;
};

std::string ToString(const View& view);  // "f32[2, 3]"

// Whether the two reach the same elements in the same order.
bool AreIdentical(const View& a, const View& b);

// Whether their ranges of addresses meet. Those of two column slices of one matrix do.
bool MayOverlap(const View& a, const View& b);

// Whether an element of one shares a byte with an element of the other.
bool Overlap(const View& a, const View& b);

// Where a backward op puts a gradient. A plain view is overwritten.
struct Gradient {
  Gradient() = default;
  Gradient(const View& destination) : view(destination) {}

  View view;
  bool accumulates = false;
};

// Has the gradient added to what `view` holds. Such a view may overlap the op's other operands.
inline Gradient Accumulate(const View& view) {
  Gradient gradient(view);
  gradient.accumulates = true;
  return gradient;
}

// The device that an op runs on. Pass {device, "name"} to have errors, profiles and
// Sequence::Describe call the op by a name of your own. Recorded names are kept until the process
// ends.
struct Target {
  Target(Device& on, std::string_view called = {}) : device(&on), name(called) {}
  template <typename Derived>
  Target(const std::shared_ptr<Derived>& on, std::string_view called = {})
      : device(on.get()), name(called) {}

  Device* device;
  std::string_view name;
};

}  // namespace cleat::ops
