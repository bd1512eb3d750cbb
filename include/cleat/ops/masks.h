// Choosing the elements at which a mask is not 0, in row-major order. An output's size cannot
// depend on data, so count them first, with Reduce, or give it the most that you want.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

// Fills y[count, mask's rank] with their coordinates, and any rows that are left with -1.
void Nonzero(const Target& target, const View& mask, const View& y);

struct MaskedInputs {
  View x = {};
  View mask = {};  // It broadcasts to x's shape.
};

// Fills y[count] with those elements of x, and then with zeros. `y` has any type.
void MaskedSelect(const Target& target, const MaskedInputs& inputs, const View& y);

// The reverse: y = x, but those elements take the values of the vector `source` in turn. If that is
// too short, the next wait or read throws OutOfRange. `y` has any type, and may be `x`.
void MaskedScatter(const Target& target, const MaskedInputs& inputs, const View& source,
                   const View& y);

}  // namespace cleat::ops
