#include <ATen/core/Reduction.h>
#include <ATen/ops/arange.h>
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

// The labels of nll_loss, from the position of its scores: [batch, classes, ...], or [classes].
struct Labels {
  Labels(const Call& call, size_t first)
      : scores(call.tensor(first)), reduction(call[first + 3].toInt()) {
    at::Tensor target = call.tensor(first + 1);
    Need(scores.dim() == target.dim() + 1 && target.scalar_type() == at::kLong &&
         scores.is_floating_point());
    axis = scores.dim() > 1 ? 1 : 0;
    target = target.unsqueeze(axis);
    at::DimVector sizes(scores.sizes());
    sizes[axis] = 1;
    const at::Tensor by_class = call.tensor(first + 2);
    Need(target.sizes().equals(sizes) &&
         (!by_class.defined() || by_class.sizes() == IntArrayRef{scores.size(axis)}));
    is_ignored = target.eq(call[first + 4].toInt());
    labels = target.masked_fill(is_ignored, 0);
    weights = is_ignored.logical_not().to(WideType(scores.scalar_type()));
    if (by_class.defined()) weights.mul_(by_class.take(labels));
  }

  at::Tensor scores;
  int64_t reduction;
  int64_t axis;
  // These have an axis of size 1 in place of the classes.
  at::Tensor labels;  // With 0 for the ignored.
  at::Tensor is_ignored;
  at::Tensor weights;
};

Results LabelLoss(const Call& call) {
  const Labels rows(call, 0);
  const ScalarType type = rows.scores.scalar_type();
  const at::Tensor picked = rows.scores.gather(rows.axis, rows.labels);
  const at::Tensor losses = picked.neg().mul(rows.weights).masked_fill_(rows.is_ignored, 0);
  if (rows.reduction == at::Reduction::None)
    return {losses.squeeze(rows.axis).to(type), picked.new_zeros({})};
  const at::Tensor total = rows.weights.sum();
  const at::Tensor sum = losses.sum();
  return {(rows.reduction == at::Reduction::Mean ? sum.div_(total) : sum).to(type), total.to(type)};
}

Results LabelLossBackward(const Call& call) {
  const Labels rows(call, 1);
  const at::Tensor dy = call.tensor(0);
  const at::Tensor slopes = rows.weights.mul(dy.dim() > 0 ? dy.unsqueeze(rows.axis) : dy).neg_();
  if (rows.reduction == at::Reduction::Mean) slopes.div_(rows.weights.sum());
  slopes.masked_fill_(rows.is_ignored, 0);
  const at::Tensor dx = NewTensor(rows.scores.sizes(), rows.scores.scalar_type());
  // Each reader of the gradient may compute it again, so it loads as little as it can.
  const int64_t count = dx.size(rows.axis);
  const bool is_short = count <= 1 << 24;
  const DType exact = is_short ? DType::kF32 : DType::kI64;
  at::Tensor classes = at::arange(count, dx.options().dtype(is_short ? at::kFloat : at::kLong));
  while (classes.dim() < dx.dim() - rows.axis) classes = classes.unsqueeze(-1);
  ops::Formula formula(ShapeFor(dx.sizes()));
  const Expr is_label =
      IsEqual(formula.Input(ViewOf(classes), exact), formula.Input(ViewOf(rows.labels), exact));
  formula.Store(ViewOf(dx), Select(is_label, formula.Input(ViewOf(slopes)), 0));
  ops::Map(call, std::move(formula));
  return {dx};
}

// Of a prediction and its target, and the op's last argument, such as Huber's delta.
using PairFormula = Expr (*)(Expr x, Expr target, double setting);

// The arguments of a loss, from the position of its prediction.
struct Pairs {
  Pairs(const Call& call, size_t first)
      : x(call.tensor(first)), formula(ShapeFor(x.sizes())), setting(call.real(call.size() - 1)) {
    const at::Tensor target = call.tensor(first + 1);
    Need(x.is_floating_point() && target.dtype() == x.dtype() && target.sizes() == x.sizes() &&
         setting >= 0);
    prediction = formula.Input(ViewOf(x));
    wanted = formula.Input(ViewOf(target));
    reduction = call[first + 2].toInt();
  }

  at::Tensor x;
  ops::Formula formula;
  double setting;
  Expr prediction;
  Expr wanted;
  int64_t reduction;
};

// `losses` are of a formula over the elements of `x`.
at::Tensor ReducedLoss(const Call& call, ops::Formula& formula, Expr losses, const at::Tensor& x,
                       int64_t reduction) {
  const bool reduces = reduction != at::Reduction::None;
  at::Tensor y = NewTensor(reduces ? IntArrayRef() : x.sizes(), x.scalar_type());
  if (reduces) {
    ops::Reduce(call, reduction == at::Reduction::Mean ? ops::ReduceOp::kMean : ops::ReduceOp::kSum,
                losses, ViewOf(y));
  } else {
    formula.Store(ViewOf(y), losses);
    ops::Map(call, std::move(formula));
  }
  return y;
}

void DefineLoss(const std::string& name, PairFormula loss, PairFormula slope) {
  Define({name}, [loss](const Call& call) -> Results {
    Pairs pairs(call, 0);
    const Expr value = loss(pairs.prediction, pairs.wanted, pairs.setting);
    return {ReducedLoss(call, pairs.formula, value, pairs.x, pairs.reduction)};
  });
  Define({name + "_backward"}, [slope](const Call& call) -> Results {
    Pairs pairs(call, 1);
    const int64_t count = pairs.reduction == at::Reduction::Mean ? pairs.x.numel() : 1;
    const at::Tensor dx = NewTensor(pairs.x.sizes(), pairs.x.scalar_type());
    const Expr dy = pairs.formula.Input(call.view(0));
    pairs.formula.Store(ViewOf(dx),
                        slope(pairs.prediction, pairs.wanted, pairs.setting) * dy / count);
    ops::Map(call, std::move(pairs.formula));
    return {dx};
  });
}

Expr Huber(Expr x, Expr target, double delta) {
  Need(delta > 0);
  const Expr error = Abs(x - target);
  return Select(IsLess(error, delta), 0.5 * error * error, delta * (error - 0.5 * delta));
}

Expr HuberSlope(Expr x, Expr target, double delta) {
  Need(delta > 0);
  return Clamp(x - target, -delta, delta);
}

// Of the probability and the target at `first`, which the weight and the reduction follow.
Results BinaryCrossEntropy(const Call& call, size_t first) {
  const at::Tensor x = call.tensor(first);
  const at::Tensor target = call.tensor(first + 1);
  const int64_t reduction = call[first + 3].toInt();
  Need(x.is_floating_point() && target.dtype() == x.dtype() && target.sizes() == x.sizes());
  ops::Formula formula(ShapeFor(x.sizes()));
  const Expr p = formula.Input(ViewOf(x));
  const Expr wanted = formula.Input(ViewOf(target));
  // The bounds are PyTorch's.
  Expr value = first == 0
                   ? (wanted - 1) * Maximum(Log1p(-p), -100) - wanted * Maximum(Log(p), -100)
                   : formula.Input(call.view(0)) * (p - wanted) / Maximum((1 - p) * p, 1e-12) /
                         (reduction == at::Reduction::Mean ? x.numel() : 1);
  if (call.tensor(first + 2).defined()) value = value * formula.Input(call.view(first + 2));
  return {ReducedLoss(call, formula, value, x, first == 0 ? reduction : at::Reduction::None)};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"nll_loss_forward", "nll_loss2d_forward"}, LabelLoss);
  Define({"nll_loss_backward", "nll_loss2d_backward"}, LabelLossBackward);
  DefineLoss(
      "mse_loss", [](Expr x, Expr target, double) { return (x - target) * (x - target); },
      [](Expr x, Expr target, double) { return 2 * (x - target); });
  Define({"binary_cross_entropy"}, [](const Call& call) { return BinaryCrossEntropy(call, 0); });
  Define({"binary_cross_entropy_backward"},
         [](const Call& call) { return BinaryCrossEntropy(call, 1); });
  DefineLoss("huber_loss", Huber, HuberSlope);
  DefineLoss(
      "smooth_l1_loss",
      [](Expr x, Expr target, double beta) { return Huber(x, target, beta) / beta; },
      [](Expr x, Expr target, double beta) { return HuberSlope(x, target, beta) / beta; });
}

}  // namespace
}  // namespace cleat::glue
