// Random numbers from the device's seed, which gives the same uniforms and masks on every device,
// and normals within rounding. Each call, and each run of a Sequence that holds one, draws new
// ones. For another distribution, use Formula::Uniform.
#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

void FillUniform(const Target& target, const View& y, double low = 0, double high = 1);
void FillNormal(const Target& target, const View& y, double mean = 0, double deviation = 1);
void FillBernoulli(const Target& target, const View& y, double probability);  // `y` has any type.

// Fills each row of y[rows, samples] with classes, drawn in proportion to weights[rows, classes].
// Unless it `replaces`, no class comes twice, and those of no weight come last. If a row has a
// weight that is negative or not finite, or only zeros, the next wait or read throws OutOfRange.
void Multinomial(const Target& target, const View& weights, const View& y, bool replaces);

struct DropoutOutputs {
  View y = {};     // May be `x`.
  View mask = {};  // Optional, for the backward pass: 1 where an element was kept. Of any type.
};

// Multiplies each element by 0 with this probability, and otherwise by 1 / (1 - probability).
void Dropout(const Target& target, const View& x, const DropoutOutputs& outputs,
             double probability);

struct DropoutBackwardInputs {
  View dy = {};
  View mask = {};
};

// `dx` may be `dy`.
void DropoutBackward(const Target& target, const DropoutBackwardInputs& inputs, const Gradient& dx,
                     double probability);

}  // namespace cleat::ops
