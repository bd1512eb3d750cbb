// Fused Adam, and the ops of GradScaler.
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

Expr LoadScalar(ops::Formula& formula, const c10::IValue& value, DType type) {
  if (value.isTensor() && IsOnDevice(value.toTensor())) {
    return formula.Input(ViewOf(value.toTensor().view(IntArrayRef())), type);
  }
  return formula.Constant(ScalarFor(value.isTensor() ? value.toTensor().item() : value.toScalar()),
                          type);
}

bool IsGiven(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// The positions of _fused_adam_'s arguments.
enum AdamArgument : size_t {
  kParameters,
  kGradients,
  kMeans,
  kSquares,
  kLargestSquares,
  kSteps,
  kRate,
  kBeta1,
  kBeta2,
  kDecay,
  kEpsilon,
  kAmsgrad,
  kMaximises,
  kGradientScale,
  kFoundInfinity,
};

ops::Formula AdamUpdate(const Call& call, size_t member, bool decouples_decay) {
  const auto view = [&](AdamArgument list) {
    return ViewOf(call[list].toListRef().at(member).toTensor());
  };
  ops::Formula formula(view(kParameters).shape());
  const Expr old = formula.Input(view(kParameters));
  const auto scalar = [&](const c10::IValue& value) {
    return LoadScalar(formula, value, old.type());
  };
  const auto store = [&](AdamArgument list, Expr before, Expr after) {
    const bool may_skip = IsGiven(call[kFoundInfinity]);
    formula.Store(view(list),
                  may_skip ? Select(scalar(call[kFoundInfinity]), before, after) : after);
    return after;
  };
  const auto average = [&](AdamArgument list, double beta, Expr value) {
    const Expr before = formula.Input(view(list));
    return store(list, before, before * beta + value * (1 - beta));
  };

  Expr gradient = formula.Input(view(kGradients));
  if (IsGiven(call[kGradientScale])) {
    gradient = store(kGradients, gradient, gradient / scalar(call[kGradientScale]));
  }
  if (call[kMaximises].toBool()) gradient = -gradient;
  const Expr rate = scalar(call[kRate]);
  const double decay = call.real(kDecay);
  if (decay != 0 && !decouples_decay) gradient = gradient + old * decay;
  const Expr mean = average(kMeans, call.real(kBeta1), gradient);
  Expr square = average(kSquares, call.real(kBeta2), gradient * gradient);
  if (call[kAmsgrad].toBool()) {
    const Expr largest = formula.Input(view(kLargestSquares));
    square = store(kLargestSquares, largest, Maximum(largest, square));
  }
  // 1 - beta^step, without the cancellation that f32 would bring in the first steps.
  const Expr step = scalar(call[kSteps].toListRef().at(member));
  const auto correction = [&](AdamArgument beta) {
    return -Expm1(step * std::log(call.real(beta)));
  };
  const Expr divisor = Sqrt(square) / Sqrt(correction(kBeta2)) + call.real(kEpsilon);
  const Expr decayed = decouples_decay ? old - old * (rate * decay) : old;
  store(kParameters, old, decayed - rate / correction(kBeta1) * mean / divisor);
  return formula;
}

OpKernel UpdatingByAdam(bool decouples_decay) {
  return [decouples_decay](const Call& call) {
    std::vector<ops::Formula> updates;
    for (size_t i = 0; i < call[kParameters].toListRef().size(); ++i) {
      updates.push_back(AdamUpdate(call, i, decouples_decay));
    }
    // Some may have been made when another is refused, so the CPU must not make them again.
    try {
      ops::Map(call, std::move(updates));
    } catch (const InvalidArgument& error) {
      TORCH_CHECK(false, error.what());
    }
    return Results{};
  };
}

Results CheckAndUnscale(const Call& call) {
  const at::Tensor found = call.tensor(1);
  const std::vector<at::Tensor> gradients = call[0].toTensorVector();
  for (const at::Tensor& gradient : gradients) Need(IsFloating(ViewOf(gradient).dtype()));
  // The first of these is what was found before.
  const at::Tensor each = NewTensor({std::ssize(gradients) + 1}, at::kFloat);
  each[0].copy_(found.view(IntArrayRef()));
  std::vector<ops::Formula> scalings;
  for (const at::Tensor& gradient : gradients) {
    ops::Formula& formula = scalings.emplace_back(ShapeFor(gradient.sizes()));
    const Expr value = formula.Input(ViewOf(gradient));
    ops::Reduce(call, ops::ReduceOp::kSum, IsNan(value * 0),
                ViewOf(each).Selected(0, std::ssize(scalings)));
    formula.Store(ViewOf(gradient), value * LoadScalar(formula, call[2], value.type()));
  }
  ops::Map(call, std::move(scalings));
  found.copy_(each.any());
  return {};
}

Results UpdateScale(const Call& call) {
  ops::Formula formula{Shape()};
  const ops::View scale = ViewOf(call.tensor(0).view(IntArrayRef()));
  const ops::View successes = ViewOf(call.tensor(1).view(IntArrayRef()));
  const Expr found = LoadScalar(formula, call[2], DType::kF32);
  const Expr old = formula.Input(scale);
  const Expr count = formula.Input(successes) + 1;
  const Expr is_due = IsEqual(count, call[5].toInt());
  const Expr grown = old * call.real(3);
  const Expr next = Select(is_due, Select(IsNan(grown * 0), old, grown), old);
  formula.Store(scale, Select(found, old * call.real(4), next));
  formula.Store(successes, Select(found, 0, Select(is_due, 0, count)));
  ops::Map(call, std::move(formula));
  return {call[0]};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"_fused_adam_", "_fused_adam_.tensor_lr"}, UpdatingByAdam(/*decouples_decay=*/false));
  Define({"_fused_adamw_", "_fused_adamw_.tensor_lr"}, UpdatingByAdam(/*decouples_decay=*/true));
  Define({"_amp_foreach_non_finite_check_and_unscale_"}, CheckAndUnscale);
  Define({"_amp_update_scale_"}, UpdateScale);
}

}  // namespace
}  // namespace cleat::glue
