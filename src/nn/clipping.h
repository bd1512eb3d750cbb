#pragma once

#include "cleat/functions.h"

namespace cleat::nn {

// The sum of the squares of all their elements. There is at least one tensor.
Tensor SumOfSquares(const std::vector<Tensor>& tensors);

// What brings gradients with this norm down to at most `most`, by PyTorch's rule.
inline Tensor ClipFactor(const Tensor& norm, double most) {
  return Minimum(most / (norm + 1e-6), 1);
}

}  // namespace cleat::nn
