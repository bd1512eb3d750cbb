#pragma once

#include <cstdint>

namespace cleat::nn {

// A learning rate for each step.
struct Schedule {
  // kCosine is half a wave, from `peak` after the warm-up down to 0 at the end of the run.
  enum class Decay { kConstant, kCosine, kStep };

  double RateAt(int64_t step) const;  // From 0.

  double peak = 1e-3;
  int64_t warmup_steps = 0;  // Over which the rate rises evenly to `peak`.
  Decay decay = Decay::kConstant;
  int64_t steps = 1;  // The length of the run, warm-up included.
  // For kStep: the rate is multiplied by `factor` every `period` steps.
  int64_t period = 1;
  double factor = 0.1;
};

}  // namespace cleat::nn
