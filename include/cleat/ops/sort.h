// Order along an axis, in which NaN is the largest of all.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

// One of them may be left out. They have any types and one shape: x's, or shorter along the axis,
// and then they take only the first in order, as "top k" does.
struct SortOutputs {
  View values = {};
  View indices = {};  // Where each came from. With them, the backward pass is GatherBackward.
};

struct SortOptions {
  int axis = -1;
  bool descends = false;
};

// Equal elements keep their order.
void Sort(const Target& target, const View& x, const SortOutputs& outputs,
          const SortOptions& options = {});

struct SearchInputs {
  View sorted =
      {};  // Ascending along its last axis. It is a vector, or has the values' other axes.
  View values = {};
};

// For each value, how many elements of its row are less, or with `counts_equal` at most equal. `y`
// has the values' shape and any type.
void SearchSorted(const Target& target, const SearchInputs& inputs, const View& y,
                  bool counts_equal = false);

}  // namespace cleat::ops
