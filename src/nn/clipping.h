#pragma once

#include "cleat/functions.h"

namespace cleat::nn {

// What brings gradients with this norm down to at most `most`, by PyTorch's rule.
inline Tensor ClipFactor(const Tensor& norm, double most) {
  return Minimum(most / (norm + 1e-6), 1);
}

}  // namespace cleat::nn
