#include "cleat/nn/schedule.h"

#include <cmath>
#include <numbers>

#include "require.h"

namespace cleat::nn {

double Schedule::RateAt(int64_t step) const {
  Require(step >= 0 && warmup_steps >= 0 && period >= 1,
          "Schedule: the step and warm-up must not be negative, nor the period below 1");
  const int64_t falls = decay == Decay::kStep ? step / period : 0;
  const double top = peak * std::pow(factor, static_cast<double>(falls));
  if (step < warmup_steps)
    return top * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
  if (decay != Decay::kCosine) return top;
  if (step >= steps) return 0;
  const double progress =
      static_cast<double>(step - warmup_steps) / static_cast<double>(steps - warmup_steps);
  return top * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace cleat::nn
