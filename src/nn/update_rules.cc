// Each optimizer's rule. Fused, one comes to a launch for the scalars and one pass over the
// weights.
#include <cmath>

#include "cleat/nn/optimizer.h"
#include "require.h"

namespace cleat::nn {
namespace {

using Names = std::vector<std::string>;
using Settings = std::initializer_list<std::pair<std::string_view, double>>;

// Returns `moments`, so that it can run before the base class touches any parameter.
Names Checked(std::string_view optimizer, Settings fractions, Settings others, Names moments) {
  for (const auto& [name, value] : fractions) {
    Require(value >= 0 && value < 1, "{}: {} must be in [0, 1), got {}", optimizer, name, value);
  }
  for (const auto& [name, value] : others) {
    Require(value >= 0 && std::isfinite(value), "{}: {} must be finite and not negative, got {}",
            optimizer, name, value);
  }
  return moments;
}

Tensor WithDecay(const Tensor& gradients, const Tensor& values, double decay) {
  return decay == 0 ? gradients : gradients + Cast(values, gradients.dtype()) * decay;
}

// Keeps this share of `average`, and adds `rest`. Moving it by a share of its distance from a
// sample would cancel, and give NaN once it is infinite.
Tensor Blend(const Tensor& average, double kept, const Tensor& rest) {
  return kept == 0 ? Copy(average, rest) : Add(average * kept, rest, average);
}

// The share comes first, so that a square overflows as late as it can.
Tensor BlendSquares(const Tensor& average, double kept, const Tensor& sample) {
  return Blend(average, kept, sample * (1 - kept) * sample);
}

Tensor Accelerate(const Tensor& velocity, const Tensor& push, double momentum) {
  return Add(velocity * momentum, push, velocity);
}

}  // namespace

Sgd::Sgd(const std::vector<Parameter*>& parameters, const SgdOptions& options)
    : Optimizer(parameters, options.learning_rate, options.working_dtype,
                Checked("SGD", {},
                        {{"momentum", options.momentum}, {"weight_decay", options.weight_decay}},
                        options.momentum > 0 ? Names{"momentum_buffer"} : Names{})),
      options_(options) {}

void Sgd::Update(const Part& part) const {
  Tensor direction = WithDecay(part.gradients, part.values, options_.weight_decay);
  if (options_.momentum > 0) {
    const Tensor velocity = Accelerate(part.moments[0], direction, options_.momentum);
    direction = options_.nesterov ? direction + velocity * options_.momentum : velocity;
  }
  Subtract(part.values, learning_rate() * direction, part.values);
}

Adam::Adam(const std::vector<Parameter*>& parameters, const AdamOptions& options)
    : Optimizer(parameters, options.learning_rate, options.working_dtype,
                Checked("Adam", {{"beta1", options.beta1}, {"beta2", options.beta2}},
                        {{"epsilon", options.epsilon}, {"weight_decay", options.weight_decay}},
                        {"exp_avg", "exp_avg_sq"})),
      options_(options) {}

std::vector<Tensor> Adam::Coefficients(const Tensor& steps) const {
  // 1 - beta^t, without the cancellation.
  const auto correction = [&](double beta) { return -Expm1(steps * std::log(beta)); };
  return {learning_rate() / correction(options_.beta1), 1 / Sqrt(correction(options_.beta2))};
}

void Adam::Update(const Part& part) const {
  const Tensor& step = part.coefficients[0];
  const Tensor& unbias = part.coefficients[1];
  const double decay = options_.weight_decay;
  const Tensor gradients = WithDecay(part.gradients, part.values, options_.decoupled ? 0 : decay);
  const Tensor mean = Blend(part.moments[0], options_.beta1, gradients * (1 - options_.beta1));
  const Tensor variance = BlendSquares(part.moments[1], options_.beta2, gradients);
  Tensor change = step * (mean / (Sqrt(variance) * unbias + options_.epsilon));
  if (options_.decoupled && decay > 0) change = change + learning_rate() * part.values * decay;
  Subtract(part.values, change, part.values);
}

RmsProp::RmsProp(const std::vector<Parameter*>& parameters, const RmsPropOptions& options)
    : Optimizer(parameters, options.learning_rate, options.working_dtype,
                Checked("RMSProp", {{"alpha", options.alpha}},
                        {{"epsilon", options.epsilon},
                         {"momentum", options.momentum},
                         {"weight_decay", options.weight_decay}},
                        options.momentum > 0 ? Names{"square_avg", "momentum_buffer"}
                                             : Names{"square_avg"})),
      options_(options) {}

void RmsProp::Update(const Part& part) const {
  const Tensor gradients = WithDecay(part.gradients, part.values, options_.weight_decay);
  const Tensor squares = BlendSquares(part.moments[0], options_.alpha, gradients);
  Tensor direction = gradients / (Sqrt(squares) + options_.epsilon);
  if (options_.momentum > 0) direction = Accelerate(part.moments[1], direction, options_.momentum);
  Subtract(part.values, learning_rate() * direction, part.values);
}

Adagrad::Adagrad(const std::vector<Parameter*>& parameters, const AdagradOptions& options)
    : Optimizer(
          parameters, options.learning_rate, options.working_dtype,
          Checked("Adagrad", {},
                  {{"epsilon", options.epsilon}, {"weight_decay", options.weight_decay}}, {"sum"})),
      options_(options) {}

void Adagrad::Update(const Part& part) const {
  const Tensor gradients = WithDecay(part.gradients, part.values, options_.weight_decay);
  const Tensor squares = Add(part.moments[0], gradients * gradients, part.moments[0]);
  Subtract(part.values, learning_rate() * (gradients / (Sqrt(squares) + options_.epsilon)),
           part.values);
}

Adadelta::Adadelta(const std::vector<Parameter*>& parameters, const AdadeltaOptions& options)
    : Optimizer(parameters, options.learning_rate, options.working_dtype,
                Checked("Adadelta", {{"rho", options.rho}},
                        {{"epsilon", options.epsilon}, {"weight_decay", options.weight_decay}},
                        {"square_avg", "acc_delta"})),
      options_(options) {}

void Adadelta::Update(const Part& part) const {
  const Tensor gradients = WithDecay(part.gradients, part.values, options_.weight_decay);
  const Tensor squares = BlendSquares(part.moments[0], options_.rho, gradients);
  const Tensor change =
      Sqrt(part.moments[1] + options_.epsilon) / Sqrt(squares + options_.epsilon) * gradients;
  BlendSquares(part.moments[1], options_.rho, change);
  Subtract(part.values, learning_rate() * change, part.values);
}

}  // namespace cleat::nn
