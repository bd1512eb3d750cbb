// Layer norm and RMS norm.
#include <cmath>

#include "cleat/transformers.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Expr;
using internal::Map;
using internal::Require;
using internal::ViewOf;

namespace {

// The same values outside the graph, with the elements of the last axis adjacent.
Tensor WithAdjacentElements(const Tensor& x, const Shape& shape) {
  Tensor reshaped = Reshape(x.Detach(), shape);
  if (reshaped.strides()[shape.rank() - 1] == 1) return reshaped;
  return Copy(Tensor(x.device(), shape, x.dtype()), reshaped);
}

void Validate(std::string_view op, const Tensor& x, const NormOptions& options) {
  internal::RequireDefined(op, x);
  Require(x.rank() >= 1 && IsFloating(x.dtype()), "{}: needs floats with at least one axis, got {}",
          op, ViewOf(x));
  const int64_t length = x.shape()[x.rank() - 1];
  for (const auto& [name, vector] :
       {std::pair{"weight", &options.weight}, {"bias", &options.bias}}) {
    if (!vector->defined()) continue;
    internal::RequireSameDevice(op, x, *vector);
    Require(vector->shape() == Shape{length} && IsFloating(vector->dtype()),
            "{}: for {}, the {} must be {} floats, got {}", op, x.shape(), name, length,
            ViewOf(*vector));
  }
  Require(options.epsilon >= 0 && std::isfinite(options.epsilon),
          "{}: epsilon must be finite and not negative, got {}", op, options.epsilon);
  Require(IsFloating(options.dtype.value_or(x.dtype())), "{}: the result cannot be {}", op,
          options.dtype.value_or(x.dtype()));
}

void PassBack(internal::Norm op, const Tensor& weight, const Tensor& dy,
              internal::Gradients& gradients) {
  const Tensor slopes = WithAdjacentElements(dy, op.x.shape);
  op.gradient = {ViewOf(slopes), weight.defined() ? std::optional(ViewOf(weight)) : std::nullopt};
  std::array<Tensor, 3> found;
  for (const size_t input : {0, 1, 2}) {
    if (gradients.needed(input)) found[input] = gradients.Destination(input);
    // One tensor may be several of the inputs.
    for (size_t other = 0; other < input && found[input].defined(); ++other) {
      if (found[other].defined() && MayOverlap(ViewOf(found[other]), ViewOf(found[input]))) {
        found[input] = Tensor(dy.device(), found[input].shape(), found[input].dtype());
      }
    }
  }
  const Tensor dx = found[0].defined() ? found[0] : Tensor(dy.device(), op.x.shape, op.x.dtype);
  op.epilogue = StoringAccumulator(op.name, op.arithmetic(), *ViewOf(dx).Reshaped(op.x.shape));
  if (found[1].defined()) op.gradient->by_weight = ViewOf(found[1]);
  if (found[2].defined()) op.gradient->by_bias = ViewOf(found[2]);
  internal::EngineOf(dy).Run({std::move(op)});
  for (const size_t input : {0, 1, 2}) gradients.Add(input, found[input]);
}

Tensor Normalise(std::string_view name, bool centres, const Tensor& x, const NormOptions& options) {
  Validate(name, x, options);
  const Tensor y(x.device(), x.shape(), options.dtype.value_or(x.dtype()));
  const auto attach = [&](const auto& make_backward) {
    return internal::Differentiable(name, y, {&x, &options.weight, &options.bias}, make_backward);
  };
  if (x.count() == 0) return attach([] { return internal::PassZerosBack; });

  const int64_t length = x.shape()[x.rank() - 1];
  const Tensor rows = WithAdjacentElements(x, {x.count() / length, length});
  const Tensor weight =
      options.weight.defined() ? WithAdjacentElements(options.weight, {length}) : Tensor();
  const Tensor statistics(x.device(), {rows.shape()[0], 2}, internal::ArithmeticOf(x.dtype()));
  Map epilogue{internal::Formula(name, statistics.dtype(), rows.shape())};
  Expr value = epilogue.formula.Append({internal::Primitive::kAccumulator, statistics.dtype()});
  if (weight.defined()) value = value * epilogue.formula.Input(ViewOf(weight));
  if (options.bias.defined()) value = value + epilogue.formula.Input(ViewOf(options.bias));
  epilogue.Store(*ViewOf(y).Reshaped(rows.shape()), value);
  internal::EngineOf(x).Run({internal::Norm{name, centres, options.epsilon, ViewOf(rows),
                                            ViewOf(statistics), std::move(epilogue)}});
  return attach([&] {
    return
        [=, input = internal::Saved(name, rows),
         factors = weight.defined() ? std::optional(internal::Saved(name, weight)) : std::nullopt](
            const Tensor& dy, internal::Gradients& gradients) {
          PassBack({name, centres, 0, ViewOf(input.get()), ViewOf(statistics), std::nullopt},
                   factors ? factors->get() : Tensor(), dy, gradients);
        };
  });
}

}  // namespace

Tensor LayerNorm(const Tensor& x, const NormOptions& options) {
  return Normalise("LayerNorm", /*centres=*/true, x, options);
}

Tensor RmsNorm(const Tensor& x, const NormOptions& options) {
  return Normalise("RmsNorm", /*centres=*/false, x, options);
}

}  // namespace cleat
