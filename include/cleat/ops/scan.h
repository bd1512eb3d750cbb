#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

enum class ScanOp { kSum, kProduct, kMax, kMin };  // NaN wins every comparison.

struct ScanOptions {
  int axis = -1;
  bool reverses = false;  // Whether it starts from the end. That is the backward pass of a sum.
};

// y[i] is the sum, say, of x[0] to x[i] along an axis. `y` has any type, and may be `x`.
void Scan(const Target& target, ScanOp op, const View& x, const View& y,
          const ScanOptions& options = {});

}  // namespace cleat::ops
