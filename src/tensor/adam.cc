#include "tensor/tensor_impl.h"

namespace cleat {

using internal::Expr;
using internal::Formula;
using internal::Map;
using internal::Require;
using internal::View;
using internal::ViewOf;

namespace {

constexpr std::string_view kName = "AdamUpdate";

void Validate(const AdamState& state, double beta1, double beta2, double epsilon) {
  Require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1 && epsilon >= 0,
          "{}: betas must be in [0, 1) and epsilon at least 0, got {}, {} and {}", kName, beta1,
          beta2, epsilon);
  const auto require_shape = [&](const Tensor& tensor, const Shape& shape, std::string_view role) {
    internal::RequireSameDevice(kName, state.weights, tensor);
    Require(tensor.shape() == shape && IsFloating(tensor.dtype()),
            "{}: {} must be floating-point of shape {}, got {}", kName, role, shape,
            ViewOf(tensor));
  };
  internal::RequireDefined(kName, state.weights);
  const Shape& shape = state.weights.shape();
  require_shape(state.weights, shape, "weights");
  require_shape(state.gradients, shape, "gradients");
  require_shape(state.mean, shape, "mean");
  require_shape(state.variance, shape, "variance");
  require_shape(state.corrections, {2}, "corrections");
  require_shape(state.learning_rate, {}, "learning_rate");
  if (state.rounded_weights.defined())
    require_shape(state.rounded_weights, shape, "rounded_weights");
}

// A running average of `sample`. As an average of ones it is 1 - beta^t, with no cancellation.
Expr Decay(Expr average, internal::Term sample, double beta) {
  return average + (sample - average) * (1 - beta);
}

}  // namespace

void AdamUpdate(const AdamState& state, double beta1, double beta2, double epsilon) {
  Validate(state, beta1, beta2, epsilon);
  const DType arithmetic = internal::ArithmeticFor(state.weights.dtype());
  const auto correction = [&](int which) {
    View view = ViewOf(state.corrections).Sliced(0, which, which + 1);
    view.shape = view.strides = {};
    return view;
  };

  Map advance{Formula(kName, arithmetic, {})};
  advance.Store(correction(0), Decay(advance.formula.Input(correction(0)), 1, beta1));
  advance.Store(correction(1), Decay(advance.formula.Input(correction(1)), 1, beta2));

  Map update{Formula(kName, arithmetic, state.weights.shape())};
  const auto load = [&](const Tensor& tensor) { return update.formula.Input(ViewOf(tensor)); };
  const Expr rate = load(state.learning_rate);
  const Expr step = rate / update.formula.Input(correction(0));
  const Expr unbias = 1 / Sqrt(update.formula.Input(correction(1)));
  const Expr gradient = load(state.gradients);
  const Expr mean = Decay(load(state.mean), gradient, beta1);
  const Expr square = gradient * gradient;
  const Expr variance = Decay(load(state.variance), square, beta2);
  const Expr direction = mean / (Sqrt(variance) * unbias + epsilon);
  const Expr change = step * direction;
  const Expr weights = load(state.weights) - change;
  update.Store(ViewOf(state.mean), mean);
  update.Store(ViewOf(state.variance), variance);
  update.Store(ViewOf(state.weights), weights);
  if (state.rounded_weights.defined()) update.Store(ViewOf(state.rounded_weights), weights);

  internal::Op last{std::move(update)};
  internal::Validate(last);  // Before the corrections change.
  internal::Engine& engine = internal::EngineOf(state.weights);
  engine.Run({std::move(advance)});
  engine.Run(std::move(last));
}

}  // namespace cleat
