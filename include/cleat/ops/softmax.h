#pragma once

#include "cleat/ops/view.h"

namespace cleat::ops {

// `y` may be `x`.
void Softmax(const Target& target, const View& x, const View& y, int axis = -1);
void LogSoftmax(const Target& target, const View& x, const View& y, int axis = -1);

struct SoftmaxBackwardInputs {
  View dy = {};
  View y = {};
};

// `dx` may be `dy`.
void SoftmaxBackward(const Target& target, const SoftmaxBackwardInputs& inputs, const Gradient& dx,
                     int axis = -1);
void LogSoftmaxBackward(const Target& target, const SoftmaxBackwardInputs& inputs,
                        const Gradient& dx, int axis = -1);

}  // namespace cleat::ops
