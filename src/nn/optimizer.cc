#include "cleat/nn/optimizer.h"

#include <cmath>
#include <numbers>
#include <set>

#include "require.h"
#include "submit.h"

namespace cleat::nn {
namespace {

// Each parameter starts on a boundary that suits vector loads and tensor cores.
int64_t PaddedCount(const Parameter& parameter) {
  constexpr int64_t kAlignment = 64;
  return (parameter.value.count() + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter*>& parameters, double learning_rate,
                     std::optional<DType> working_type) {
  Require(!parameters.empty(), "Optimizer: there are no parameters");
  Require(std::set(parameters.begin(), parameters.end()).size() == parameters.size(),
          "Optimizer: a parameter is listed twice");
  const std::shared_ptr<Device> device = parameters[0]->value.device();
  const DType dtype = parameters[0]->value.dtype();
  Require(IsFloating(working_type.value_or(dtype)), "Optimizer: needs floating-point parameters");
  int64_t total = 0;
  for (const Parameter* parameter : parameters) {
    Require(parameter->value.device() == device && parameter->value.dtype() == dtype,
            "Optimizer: {} and {} differ in device or type", parameters[0]->name, parameter->name);
    total += PaddedCount(*parameter);
  }
  values_ = Zeros(device, {total}, dtype);
  gradients_ = Zeros(device, {total}, dtype);
  if (working_type.value_or(dtype) != dtype)
    working_copies_ = Tensor(device, {total}, *working_type);
  learning_rate_ = Tensor(device, {}, dtype == DType::kF64 ? dtype : DType::kF32);
  SetLearningRate(learning_rate);

  int64_t offset = 0;
  for (Parameter* parameter : parameters) {
    const Tensor old = parameter->value.Detach();
    const auto part_of = [&](const Tensor& flat) {
      return Reshape(Slice(flat, 0, offset, offset + old.count()), old.shape());
    };
    parameter->value = Copy(part_of(values_), old);
    parameter->working = working_copies_.defined() ? part_of(working_copies_) : parameter->value;
    slots_.push_back({parameter->working, part_of(gradients_)});
    parameter->working.RequireGrad(slots_.back().gradient);
    offset += PaddedCount(*parameter);
  }
  if (working_copies_.defined()) Copy(working_copies_, values_);
}

void Optimizer::Step() {
  for (const Slot& slot : slots_) {
    if (!slot.leaf.grad().defined()) Fill(slot.gradient, 0);
  }
  ClearGradients();
  Update();
}

void Optimizer::ClearGradients() {
  for (const Slot& slot : slots_) slot.leaf.ClearGrad();
}

void Optimizer::SetLearningRate(double rate) {
  Require(rate >= 0 && std::isfinite(rate),
          "Optimizer: the learning rate must be finite and not negative, got {}", rate);
  Fill(learning_rate_, rate);
}

Adam::Adam(const std::vector<Parameter*>& parameters, const AdamOptions& options)
    : Optimizer(parameters, options.learning_rate, options.working_type), options_(options) {
  const auto is_fraction = [](double beta) { return beta >= 0 && beta < 1; };
  Require(is_fraction(options.beta1) && is_fraction(options.beta2) && options.epsilon >= 0,
          "Adam: betas must be in [0, 1) and epsilon at least 0, got {}, {} and {}", options.beta1,
          options.beta2, options.epsilon);
  const auto zeros = [&](const Shape& shape) {
    return Zeros(values().device(), shape, learning_rate().dtype());
  };
  mean_ = zeros(values().shape());
  variance_ = zeros(values().shape());
  mean_correction_ = zeros({});
  variance_correction_ = zeros({});
}

void Adam::Update() {
  if (Sequence::IsRecording()) return Apply();
  if (!recorded_) recorded_ = std::move(Sequence(values().device()).Record([&] { Apply(); }));
  Submit(*recorded_, *values().device());
}

// In a Sequence this is two launches: one for the scalars, and one pass over the weights.
void Adam::Apply() const {
  // As an average of ones, a correction comes to 1 - beta^t with no cancellation.
  const auto decay = [](const Tensor& average, const Operand& sample, double beta) {
    return Add(average, (sample - average) * (1 - beta), average);
  };
  const Tensor step = learning_rate() / decay(mean_correction_, 1, options_.beta1);
  const Tensor unbias = 1 / Sqrt(decay(variance_correction_, 1, options_.beta2));
  const Tensor gradient = Cast(gradients(), mean_.dtype());
  decay(mean_, gradient, options_.beta1);
  decay(variance_, gradient * gradient, options_.beta2);
  Subtract(values(), step * (mean_ / (Sqrt(variance_) * unbias + options_.epsilon)), values());
  if (working_copies().defined()) Copy(working_copies(), values());
}

double CosineDecay(double peak, int64_t step, int64_t steps) {
  if (step >= steps) return 0;
  const double progress = static_cast<double>(step) / static_cast<double>(steps);
  return peak * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace cleat::nn
