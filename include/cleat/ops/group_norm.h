// Norm of x[batch, channels, ...] over each sample's groups of neighbouring channels. The weight
// and the bias have a value for each channel, and `mean` and `rstd` are [batch, groups].
#pragma once

#include "cleat/ops/norm.h"

namespace cleat::ops {

void GroupNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
               int64_t groups, double epsilon = 1e-5);
void GroupNormBackward(const Target& target, const NormBackwardInputs& inputs,
                       const NormGradients& gradients, int64_t groups);

}  // namespace cleat::ops
