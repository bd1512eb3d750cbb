// Choosing elements by integer indices, of which negative ones count from the end. One out of range
// reads 0 and writes nothing, and the next wait or read throws OutOfRange. Outputs have any type,
// and sums repeat bit for bit.
#pragma once

#include <vector>

#include "cleat/ops/view.h"

namespace cleat::ops {

struct IndexInputs {
  View x = {};
  View indices = {};
  bool wraps = true;  // If not, a negative index is out of range.
};

struct IndexBackwardInputs {
  View dy = {};
  View indices = {};
  bool wraps = true;
};

// For axis 0, y[i][j] = x[indices[i][j]][j]. `indices` has x's rank, and is no larger than x on the
// other axes. `y` has its shape.
void Gather(const Target& target, const IndexInputs& inputs, const View& y, int axis);
void GatherBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx,
                    int axis);

// Whole slices of `x`. In y's shape, the axes of `indices` take the place of `axis`.
Shape TakeShape(const IndexInputs& inputs, int axis, std::string_view name = "Take");
void Take(const Target& target, const IndexInputs& inputs, const View& y, int axis);
void TakeBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx,
                  int axis);

// Take along axis 0 of a table, except that a negative index is out of range.
void Embed(const Target& target, const IndexInputs& inputs, const View& y);
void EmbedBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx);

struct ScatterInputs {
  View x = {};
  View indices = {};
  View source = {};  // Of x's type, and no smaller than `indices`.
  bool wraps = true;
};

// The reverse of Gather: y = x, and then for axis 0, y[indices[i][j]][j] += source[i][j]. `y` may
// be `x`. The gradient of x is dy itself.
void ScatterAdd(const Target& target, const ScatterInputs& inputs, const View& y, int axis);
void ScatterAddBackward(const Target& target, const IndexBackwardInputs& inputs,
                        const Gradient& dsource, int axis);

// What a value does to the element that it is sent to. Values arrive in row-major order, so of
// those that are assigned to one element, the last stays. NaN wins every comparison.
enum class ScatterOp { kAssign, kAdd, kMultiply, kMax, kMin };

// As ScatterAdd, with any of those.
void Scatter(const Target& target, ScatterOp op, const ScatterInputs& inputs, const View& y,
             int axis);

// NumPy's x[:, i, j]. The indices choose along neighbouring axes, from `axis` on. They broadcast
// together, and the shape that they make takes the place of those axes.
struct MultiIndexInputs {
  View x = {};
  std::vector<View> indices = {};
  int axis = 0;
  bool wraps = true;
};

Shape TakeAtShape(const MultiIndexInputs& inputs, std::string_view name = "TakeAt");
void TakeAt(const Target& target, const MultiIndexInputs& inputs, const View& y);

// x[:, i, j] = source, or another ScatterOp, in place. `source` has x's type, and broadcasts to
// TakeAtShape. With kAdd, it is the backward pass of TakeAt.
void PutAt(const Target& target, ScatterOp op, const MultiIndexInputs& inputs, const View& source);

}  // namespace cleat::ops
