#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/axes.h"
#include "cleat/dtype.h"
#include "cleat/shape.h"
#include "memory/access.h"

namespace cleat::internal {

// What an ops::View becomes: it checks nothing, and passes rewrite its fields in place.
//
// Typed elements in a block, which the view does not own. Element (i, j, ...) is at
// offset + i * strides[0] + j * strides[1] + ..., counted in elements. Strides are never negative.
struct View {
  BlockImpl* block = nullptr;
  DType dtype = DType::kF32;
  int64_t offset = 0;
  Shape shape;
  Strides strides;

  // Row-major with no gaps.
  static View Packed(BlockImpl* block, DType dtype, const Shape& shape, int64_t offset = 0);

  int rank() const { return shape.rank(); }
  int64_t count() const { return shape.count(); }
  bool IsPacked() const;

  // Elements from the first one to just past the last.
  int64_t Extent() const;

  // From the first byte to just past the last, in the block.
  std::pair<int64_t, int64_t> ByteRange() const;

  // The first element, in a block that the host can address.
  std::byte* host() const { return block->host() + offset * SizeOf(dtype); }

  // Axis i of the result is axis order[i] of this view.
  View Permuted(const Shape& order) const;
  View Transposed() const;  // Swaps the last two axes.
  View Sliced(int axis, int64_t begin, int64_t end) const;

  View WithoutAxis(int axis) const;  // Keeps position 0 of it.
  View WithAxis(int axis) const;     // A new one, of size 1.

  // With each other axis that repeats one element cut down to that element.
  View WithoutRepeats(int kept_axis) const;

  // The same elements in the same order, if strides can express that.
  std::optional<View> Reshaped(const Shape& target) const;

  // Repeats the elements to fill `target`, by NumPy's rules.
  View BroadcastTo(std::string_view op, const Shape& target) const;

  bool operator==(const View&) const = default;
};

std::string ToString(const View& view);  // "f32[2, 3]"

// Whether the two reach the same elements in the same order.
bool AreIdentical(const View& a, const View& b);

// Whether their ranges of bytes meet. True for some interleaved views that share no element.
bool MayOverlap(const View& a, const View& b);

// Whether an element of one shares a byte with an element of the other.
bool Overlap(const View& a, const View& b);

// Throws if their ranges meet.
void RequireApart(std::string_view op, const View& output, const View& other);

// Throws unless every element lies in the block.
void RequireInBounds(std::string_view op, const View& view);

// Whether no two elements can share an address.
bool IsWritable(const View& view);

// Moves the views, which have one shape, to the domain of `seen`, another view of elements that
// views[0] reaches: afterwards views[0] is `seen`, and the others still go with it element by
// element. This undoes any mix of transposing, slicing, broadcasting and reshaping that their
// strides allow. If it returns false, the views are spoiled.
bool FollowView(std::span<View* const> views, const View& seen);

// Orders the axes of views of one shape so that the first is walked in memory order.
void SortAxes(std::span<View* const> views);

// Gives views of one shape as few axes as possible, and at least one, without changing the order of
// their elements. Only axes in [first, last) are touched. Returns how many of those are left.
int MergeAxes(std::span<View* const> views, int first, int last);

// A view that is both read and written is reported twice.
using ViewVisitor = std::function<void(View&, Access)>;

}  // namespace cleat::internal

CLEAT_FORMAT_WITH_TO_STRING(cleat::internal::View);
