#include "tensor/elementwise.h"
#include "tensor/reduction_axes.h"

namespace cleat {

using internal::Binary;
using internal::Require;
using internal::Unary;
using ops::Expr;
using enum internal::ResultType;

namespace {

// The weights, repeated to `shape` with their axes lined up from the first. Undefined if they are.
Tensor SpreadWeights(std::string_view op, const Tensor& weights, const Tensor& x,
                     const Shape& shape) {
  if (!weights.defined()) return {};
  internal::RequireSameDevice(op, x, weights);
  bool fits = weights.rank() <= shape.rank();
  Shape lined_up = weights.shape();
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    if (axis >= weights.rank()) lined_up.push_back(1);
    fits = lined_up[axis] == 1 || lined_up[axis] == shape[axis];
  }
  Require(fits, "{}: the weights {} must match the first axes of the losses {}", op, weights.view(),
          shape);
  return Expand(Reshape(weights.Detach(), lined_up), shape);
}

// Weighs the losses and reduces them. With `by_weight`, a mean divides by the sum of the weights.
Tensor Combine(const Tensor& losses, const Tensor& weights, Reduction reduction, bool by_weight) {
  const Tensor factors = weights.defined() ? Cast(weights, losses.dtype()) : Tensor();
  Tensor weighted = factors.defined() ? losses * factors : losses;
  if (reduction == Reduction::kNone) return weighted;
  if (reduction == Reduction::kSum) return Sum(weighted);
  return factors.defined() && by_weight ? Sum(weighted) / Sum(factors) : Mean(weighted);
}

Tensor WeightsForPair(std::string_view op, const Tensor& a, const Tensor& b,
                      const LossOptions& options) {
  internal::RequireSameDevice(op, a, b);
  Require(a.shape() == b.shape(), "{}: operands must have one shape, got {} and {}", op, a.view(),
          b.view());
  return SpreadWeights(op, options.weights, a, a.shape());
}

Tensor Penalty(std::string_view op, const Tensor& x, const Tensor& weights,
               const internal::Formula1& forward, const internal::Formula2& backward) {
  internal::RequireDefined(op, x);
  const Tensor spread = SpreadWeights(op, weights, x, x.shape());
  return Combine(Unary(op, kWideFloating, x, {}, forward, internal::From::kInput, backward), spread,
                 Reduction::kSum, /*by_weight=*/false);
}

// What each row's loss is multiplied by so that their sum is the result. Undefined without weights.
Tensor RowFactors(std::string_view op, const Tensor& x, const Tensor& labels,
                  const LossOptions& options, DType dtype, std::optional<int64_t> ignored_label) {
  if (!options.weights.defined()) return {};
  Tensor weights = Cast(SpreadWeights(op, options.weights, x, labels.shape()), dtype);
  if (ignored_label) weights = Where(NotEqual(labels, *ignored_label), weights, 0);
  return options.reduction == Reduction::kMean ? weights / Sum(weights) : weights;
}

Tensor CountOfOthers(std::string_view op, const Tensor& labels, int64_t ignored_label,
                     DType dtype) {
  return internal::ReductionAxes(op, labels, {})
      .Run(ops::ReduceOp::kSum, Tensor(labels.device(), {}, dtype), DType::kI64, {labels},
           [&](auto p) { return IsEqual(IsEqual(p[0], ignored_label), 0); });
}

}  // namespace

Tensor AbsoluteError(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  const Tensor weights = WeightsForPair("AbsoluteError", prediction, target, options);
  const Tensor losses = Binary(
      "AbsoluteError", kWideFloating, prediction, target, {},
      [](Expr p, Expr t) { return Abs(p - t); },
      [](Expr p, Expr t, Expr dy) { return dy * Sign(p - t); },
      [](Expr p, Expr t, Expr dy) { return dy * Sign(t - p); });
  return Combine(losses, weights, options.reduction, /*by_weight=*/true);
}

Tensor SquaredError(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  const Tensor weights = WeightsForPair("SquaredError", prediction, target, options);
  const Tensor losses = Binary(
      "SquaredError", kWideFloating, prediction, target, {},
      [](Expr p, Expr t) {
        const Expr error = p - t;
        return error * error;
      },
      [](Expr p, Expr t, Expr dy) { return dy * (2 * (p - t)); },
      [](Expr p, Expr t, Expr dy) { return dy * (2 * (t - p)); });
  return Combine(losses, weights, options.reduction, /*by_weight=*/true);
}

Tensor SigmoidCrossEntropy(const Tensor& logits, const Tensor& target, const LossOptions& options) {
  const Tensor weights = WeightsForPair("SigmoidCrossEntropy", logits, target, options);
  const Tensor losses = Binary(
      "SigmoidCrossEntropy", kWideFloating, logits, target, {},
      // The large terms cancel first, so that a small loss keeps its digits.
      [](Expr x, Expr t) { return (Maximum(x, 0) - x * t) + Log1p(Exp(-Abs(x))); },
      [](Expr x, Expr t, Expr dy) { return dy * (Sigmoid(x) - t); },
      [](Expr x, Expr /*t*/, Expr dy) { return dy * -x; });
  return Combine(losses, weights, options.reduction, /*by_weight=*/false);
}

Tensor CrossEntropy(const Tensor& logits, const Tensor& labels, const LossOptions& options,
                    std::optional<int64_t> ignored_label) {
  constexpr std::string_view kName = "CrossEntropy";
  internal::RequireSameDevice(kName, logits, labels);
  // The slope is stored before any scaling of the loss reaches it, and f16 would lose it.
  if (logits.dtype() == DType::kF16 && internal::NeedsGrad(logits)) {
    return CrossEntropy(Cast(logits, DType::kF32), labels, options, ignored_label);
  }
  const bool is_by_row = options.reduction == Reduction::kNone;
  const Tensor weights = SpreadWeights(kName, options.weights, logits, labels.shape());
  const Tensor loss(logits.device(), is_by_row ? labels.shape() : Shape{},
                    ArithmeticFor(logits.dtype()));
  const Tensor slope = internal::NeedsGrad(logits)
                           ? Tensor(logits.device(), logits.shape(), logits.dtype())
                           : Tensor();
  ops::CrossEntropy(
      logits.device(),
      {.logits = logits.view(), .labels = labels.view(), .weights = internal::ViewIfAny(weights)},
      {.loss = loss.view(), .dlogits = internal::ViewIfAny(slope)},
      {.reduction = options.reduction, .ignored_label = ignored_label});
  return internal::Differentiable(kName, loss, {&logits}, [&] {
    // Nobody else holds the slope, and a graph runs backward once, so it is scaled in place.
    return [=](const Tensor& dy, internal::Gradients& gradients) {
      if (!gradients.IsSeed(dy)) Multiply(slope, Reshape(dy, {dy.count(), 1}), slope);
      gradients.Add(0, slope);
    };
  });
}

Tensor NegativeLogLikelihood(const Tensor& log_probabilities, const Tensor& labels,
                             const LossOptions& options, std::optional<int64_t> ignored_label) {
  constexpr std::string_view kName = "NegativeLogLikelihood";
  const Tensor& x = log_probabilities;
  internal::RequireSameDevice(kName, x, labels);
  Require(x.rank() == 2 && IsFloating(x.dtype()) && labels.shape() == Shape{x.shape()[0]} &&
              !IsFloating(labels.dtype()),
          "{}: needs floats [rows, classes] and integers [rows], got {} and {}", kName, x.view(),
          labels.view());
  const DType dtype = ArithmeticFor(x.dtype());
  const Tensor factors = RowFactors(kName, x, labels, options, dtype, ignored_label);
  // Gather would count a negative label from the end.
  Tensor columns = Where(Less(labels, 0), labels - x.shape()[1], labels);
  const Tensor counts = ignored_label ? NotEqual(labels, *ignored_label) : Tensor();
  if (ignored_label) columns = Where(counts, columns, 0);
  Tensor losses =
      -Cast(Reshape(Gather(x, 1, Reshape(columns, {labels.count(), 1})), labels.shape()), dtype);
  if (ignored_label) losses = Where(counts, losses, 0);
  if (factors.defined()) losses = losses * factors;
  if (options.reduction == Reduction::kNone) return losses;
  if (options.reduction == Reduction::kSum || factors.defined()) return Sum(losses);
  return ignored_label ? Sum(losses) / CountOfOthers(kName, labels, *ignored_label, dtype)
                       : Mean(losses);
}

Tensor L1Penalty(const Tensor& x, const Tensor& weights) {
  return Penalty(
      "L1Penalty", x, weights, [](Expr p) { return Abs(p); },
      [](Expr p, Expr dy) { return dy * Sign(p); });
}

Tensor L2Penalty(const Tensor& x, const Tensor& weights) {
  return Penalty(
      "L2Penalty", x, weights, [](Expr p) { return p * p; },
      [](Expr p, Expr dy) { return dy * (p + p); });
}

}  // namespace cleat
