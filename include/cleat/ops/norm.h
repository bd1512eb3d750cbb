// Layer norm and RMS norm, along the last axis.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

struct NormInputs {
  View x = {};
  // Optional, with a floating-point value for each position of the last axis.
  View weight = {};
  View bias = {};
};

struct NormOutputs {
  View y = {};
  // Optional, for the backward pass: each row's mean, and 1 / sqrt(variance + epsilon). Their shape
  // is x's without the last axis, or with a 1 there, or [rows]. Keep them in f32 or wider.
  View mean = {};
  View rstd = {};
};

// y = (x - mean) * rstd * weight + bias
void LayerNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
               double epsilon = 1e-5);

// The same with the mean taken as 0, so `mean` is left out here and backward.
void RmsNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
             double epsilon = 1e-5);

struct NormBackwardInputs {
  View dy = {};
  View x = {};
  View weight = {};  // If forward had one.
  View mean = {};
  View rstd = {};
};

struct NormGradients {
  Gradient dx = {};
  Gradient dweight = {};
  Gradient dbias = {};
};

void LayerNormBackward(const Target& target, const NormBackwardInputs& inputs,
                       const NormGradients& gradients);
void RmsNormBackward(const Target& target, const NormBackwardInputs& inputs,
                     const NormGradients& gradients);

}  // namespace cleat::ops
