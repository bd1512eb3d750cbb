// Choosing elements by integer indices, of which negative ones count from the end. One out of range
// reads 0 and writes nothing, and the next wait or read throws OutOfRange. Outputs have any type,
// and sums repeat bit for bit.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

struct IndexInputs {
  View x = {};
  View indices = {};
};

struct IndexBackwardInputs {
  View dy = {};
  View indices = {};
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
};

// The reverse of Gather: y = x, and then for axis 0, y[indices[i][j]][j] += source[i][j]. `y` may
// be `x`. The gradient of x is dy itself.
void ScatterAdd(const Target& target, const ScatterInputs& inputs, const View& y, int axis);
void ScatterAddBackward(const Target& target, const IndexBackwardInputs& inputs,
                        const Gradient& dsource, int axis);

}  // namespace cleat::ops
