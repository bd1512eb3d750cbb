// Batch norm of x[batch, channels, ...]. All other operands but y, dy and dx have one
// floating-point value for each channel.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

struct BatchNormInputs {
  View x = {};
  View weight = {};  // These two are optional.
  View bias = {};
  // Training updates these in place, if they are given. Otherwise they are what it normalises by.
  View running_mean = {};
  View running_variance = {};
};

struct BatchNormOutputs {
  View y = {};  // May be `x`.
  // Optional, for the backward pass: the mean that was subtracted, and 1 / sqrt(variance +
  // epsilon). Keep them in f32 or wider.
  View mean = {};
  View rstd = {};
  // Optional: the exact mean less what f32, or f64, makes of it. With it, gradients stay precise
  // where a channel's spread is tiny beside its mean.
  View mean_error = {};
  View scale = {};  // Optional: rstd * weight. With it, the backward pass needs no weight.
};

struct BatchNormOptions {
  bool training = true;  // It then needs more than one value in each channel.
  // The share of the way that the running statistics move to the mean and the unbiased variance.
  double momentum = 0.1;
  double epsilon = 1e-5;
};

// y = (x - mean) * rstd * weight + bias
void BatchNorm(const Target& target, const BatchNormInputs& inputs, const BatchNormOutputs& outputs,
               const BatchNormOptions& options = {});

struct BatchNormBackwardInputs {
  View dy = {};
  View x = {};
  View weight = {};  // If forward had one, and `scale` is left out.
  View mean = {};
  View rstd = {};
  View mean_error = {};  // These two are optional.
  View scale = {};
};

struct BatchNormGradients {
  Gradient dx = {};
  Gradient dweight = {};
  Gradient dbias = {};
};

// `training` is as it was forward.
void BatchNormBackward(const Target& target, const BatchNormBackwardInputs& inputs,
                       const BatchNormGradients& gradients, bool training = true);

}  // namespace cleat::ops
