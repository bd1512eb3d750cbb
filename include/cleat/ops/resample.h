// Changing the size of floats [batch, channels, ...] along the axes after the first two, as
// PyTorch's `interpolate` and adaptive average pooling do.
#pragma once

#include <vector>

#include "cleat/ops/view.h"

namespace cleat::ops {

enum class Resampling {
  kNearest,       // Takes the element in which an output begins.
  kNearestExact,  // Takes that in which its centre lies.
  kLinear,
  kCubic,  // Keys's cubic convolution, with a = -0.75.
  kMean,   // Of the elements that an output touches.
};

struct ResampleOptions {
  Resampling kind = Resampling::kNearest;
  // For kLinear and kCubic: whether the centres of the first and last elements meet, not their
  // edges.
  bool aligns_corners = false;
  // Outputs for each input, along each of those axes. If it is empty or 0, the sizes tell. It does
  // not count for kMean, or with aligned corners.
  std::vector<double> scales = {};
};

void Resample(const Target& target, const View& x, const View& y,
              const ResampleOptions& options = {});
void ResampleBackward(const Target& target, const View& dy, const Gradient& dx,
                      const ResampleOptions& options = {});

}  // namespace cleat::ops
