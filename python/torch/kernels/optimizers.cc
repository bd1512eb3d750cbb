// The fused optimizers, and the ops of GradScaler.
#include <torch/library.h>

#include <cmath>
#include <map>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

Expr LoadScalar(ops::Formula& formula, const c10::IValue& value, DType type) {
  if (value.isTensor() && IsOnDevice(value.toTensor())) {
    const at::Tensor& number = value.toTensor();
    return formula.Input(ViewOf(number.dim() == 0 ? number : number.view(IntArrayRef())), type);
  }
  return formula.Constant(ScalarFor(value.isTensor() ? value.toTensor().item() : value.toScalar()),
                          type);
}

bool IsGiven(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// The update of one parameter. Each fused optimizer takes the parameters and their gradients first,
// and GradScaler's scale and finding last. Other arguments are named by their positions.
class Update {
 public:
  Update(const Call& call, size_t member)
      : call_(call), member_(member), formula_(ViewIn(0).shape()), parameter(Load(0)) {}

  // Of this member, in a list.
  Expr Load(size_t list) { return formula_.Input(ViewIn(list)); }

  Expr Number(size_t argument) {
    const c10::IValue& value = call_[argument];
    return LoadScalar(formula_, value.isList() ? value.toListRef().at(member_) : value,
                      parameter.type());
  }

  Expr Store(size_t list, Expr before, Expr after) {
    const size_t found = call_.size() - 1;
    if (IsGiven(call_[found]) && !skips_) skips_ = Number(found);
    formula_.Store(ViewIn(list), skips_ ? Select(*skips_, before, after) : after);
    return after;
  }

  Expr Gradient(size_t maximises, double decay) {
    Expr gradient = Load(1);
    if (const size_t scale = call_.size() - 2; IsGiven(call_[scale]))
      gradient = Store(1, gradient, gradient / Number(scale));
    if (call_[maximises].toBool()) gradient = -gradient;
    return decay != 0 ? gradient + parameter * decay : gradient;
  }

  ops::Formula Finish(Expr value) {
    Store(0, parameter, value);
    return std::move(formula_);
  }

 private:
  ops::View ViewIn(size_t list) const {
    return ViewOf(call_[list].toListRef().at(member_).toTensor());
  }

  const Call& call_;
  size_t member_;
  ops::Formula formula_;
  std::optional<Expr> skips_;

 public:
  const Expr parameter;
};

template <bool kDecouplesDecay>
Expr Adam(const Call& call, Update& update) {
  enum : size_t {
    kMeans = 2,
    kSquares,
    kLargestSquares,
    kSteps,
    kRate,
    kBeta1,
    kBeta2,
    kDecay,
    kEpsilon,
    kAmsgrad,
    kMaximises
  };
  const auto average = [&](size_t list, double beta, Expr value) {
    const Expr before = update.Load(list);
    return update.Store(list, before, before * beta + value * (1 - beta));
  };
  const Expr gradient = update.Gradient(kMaximises, kDecouplesDecay ? 0 : call.real(kDecay));
  const Expr mean = average(kMeans, call.real(kBeta1), gradient);
  Expr square = average(kSquares, call.real(kBeta2), gradient * gradient);
  if (call[kAmsgrad].toBool()) {
    const Expr largest = update.Load(kLargestSquares);
    square = update.Store(kLargestSquares, largest, Maximum(largest, square));
  }
  // 1 - beta^step, without the cancellation that f32 would bring in the first steps.
  const Expr step = update.Number(kSteps);
  const auto correction = [&](size_t beta) { return -Expm1(step * std::log(call.real(beta))); };
  const Expr divisor = Sqrt(square) / Sqrt(correction(kBeta2)) + call.real(kEpsilon);
  const Expr rate = update.Number(kRate);
  const Expr old = update.parameter;
  return (kDecouplesDecay ? old - old * (rate * call.real(kDecay)) : old) -
         rate / correction(kBeta1) * mean / divisor;
}

Expr Sgd(const Call& call, Update& update) {
  enum : size_t {
    kVelocities = 2,
    kDecay,
    kMomentum,
    kRate,
    kDampening,
    kNesterov,
    kMaximises,
    kIsFirst
  };
  Expr direction = update.Gradient(kMaximises, call.real(kDecay));
  if (const double momentum = call.real(kMomentum); momentum != 0) {
    const Expr before = update.Load(kVelocities);
    const bool is_first = call[kIsFirst].toBool();
    // A first step that is skipped must not leave the new memory as it was.
    const Expr velocity = update.Store(
        kVelocities, is_first ? before.Constant(0) : before,
        is_first ? direction : before * momentum + direction * (1 - call.real(kDampening)));
    direction = call[kNesterov].toBool() ? direction + velocity * momentum : velocity;
  }
  return update.parameter - update.Number(kRate) * direction;
}

Expr Adagrad(const Call& call, Update& update) {
  enum : size_t { kSums = 2, kSteps, kRate, kRateDecay, kDecay, kEpsilon, kMaximises };
  const Expr gradient = update.Gradient(kMaximises, call.real(kDecay));
  const Expr before = update.Load(kSums);
  const Expr sum = update.Store(kSums, before, before + gradient * gradient);
  const Expr slowing = 1 + (update.Number(kSteps) - 1) * call.real(kRateDecay);
  return update.parameter -
         update.Number(kRate) / slowing * gradient / (Sqrt(sum) + call.real(kEpsilon));
}

void DefineOptimizer(const std::string& name, Expr (*rule)(const Call&, Update&)) {
  Define({name, name + ".tensor_lr"}, [rule](const Call& call) {
    std::vector<ops::Formula> formulas;
    for (size_t i = 0; i < call[0].toListRef().size(); ++i) {
      Update update(call, i);
      formulas.push_back(update.Finish(rule(call, update)));
    }
    ops::Map(call, std::move(formulas));
    return Results{};
  });
}

Results CheckAndUnscale(const Call& call) {
  const ops::View found = ViewOf(call.tensor(1).view(IntArrayRef()));
  std::map<DType, std::vector<ops::View>> by_type;
  std::vector<ops::Formula> scalings;
  for (const at::Tensor& gradient : call[0].toTensorVector()) {
    Need(gradient.is_floating_point());
    const ops::View view = ViewOf(gradient);
    by_type[view.dtype()].push_back(view);
    ops::Formula& formula = scalings.emplace_back(view.shape());
    const Expr value = formula.Input(view);
    formula.Store(view, value * LoadScalar(formula, call[2], value.type()));
  }
  for (const auto& [type, gradients] : by_type) {
    const at::Tensor largest =
        NewTensor({std::ssize(gradients)}, type == DType::kF64 ? at::kDouble : at::kFloat);
    ops::Norms(call, gradients, ViewOf(largest), INFINITY);
    const at::Tensor overall = largest.max();
    ops::Formula formula{Shape()};
    formula.Store(
        found, Select(IsLess(formula.Input(ViewOf(overall)), INFINITY), formula.Input(found), 1));
    ops::Map(call, std::move(formula));
  }
  ops::Map(call, std::move(scalings));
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
  DefineOptimizer("_fused_adam_", Adam</*kDecouplesDecay=*/false>);
  DefineOptimizer("_fused_adamw_", Adam</*kDecouplesDecay=*/true>);
  DefineOptimizer("_fused_sgd_", Sgd);
  DefineOptimizer("_fused_adagrad_", Adagrad);
  Define({"_amp_foreach_non_finite_check_and_unscale_"}, CheckAndUnscale);
  Define({"_amp_update_scale_"}, UpdateScale);
}

}  // namespace
}  // namespace cleat::glue
