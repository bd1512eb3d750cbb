#include "cleat/ops/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "ops/call.h"

namespace cleat::ops {
namespace {

// Stores draw(uniform), where each call of `uniform` gives a new one.
template <typename Draw>
void FillRandomly(const Call& call, const ir::View& y, const Draw& draw) {
  const DType arithmetic = y.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  ir::Map map = call.NewMap(arithmetic, y.shape);
  map.Store(y, draw([&] { return map.formula.Uniform(arithmetic); }));
  call.RunFormula(std::move(map));
}

ir::View FloatsToFill(Call& call, const View& y) {
  const ir::View output = call.Out("y", y, y.shape());
  Require(IsFloating(output.dtype), "{}: needs a floating-point tensor, got {}", call.name(),
          output);
  return output;
}

void RequireProbability(const Call& call, double probability) {
  Require(probability >= 0 && probability <= 1, "{}: the probability must be in [0, 1], got {}",
          call.name(), probability);
}

// The next number above `value`, both of which the floating-point type holds.
double NextAbove(double value, DType dtype) {
  if (dtype == DType::kF64) return std::nextafter(value, HUGE_VAL);
  if (dtype == DType::kF32) return std::nextafter(static_cast<float>(value), HUGE_VALF);
  const auto next = [&](auto half) {
    half.bits = value == 0 ? 1 : half.bits + (value > 0 ? 1 : -1);
    return static_cast<float>(half);
  };
  const auto narrow = static_cast<float>(value);
  return dtype == DType::kF16 ? next(Float16(narrow)) : next(BFloat16(narrow));
}

// The least and the largest number of [low, high) that the type holds, or twice `low` if it equals
// `high`. Where it can be, the largest is below the rounded `high` too, which comparisons take.
std::pair<double, double> EndsOf(std::string_view name, double low, double high, DType dtype) {
  const double first = RoundedTo(dtype, low);
  const double end = RoundedTo(dtype, high);
  Require(std::isfinite(first) && std::isfinite(end) &&
              std::isfinite(RoundedTo(ArithmeticFor(dtype), high - low)),
          "{}: the range from {} to {} is too large for {}", name, low, high, dtype);
  if (low == high) return {first, first};
  const double least = first < low ? NextAbove(first, dtype) : first;
  Require(least < high, "{}: {} has no number in [{}, {})", name, dtype, low, high);
  return {least, std::max(least, -NextAbove(-end, dtype))};
}

Expr Masked(Expr value, Expr is_kept, double probability) {
  return value * (is_kept * (probability < 1 ? 1 / (1 - probability) : 0));
}

}  // namespace

Expr RandomBits(ir::Formula& formula) {
  const auto piece = [&] { return Convert(formula.Uniform(DType::kF32) * 0x1p21, DType::kI64); };
  Expr bits = piece();
  for (int i = 0; i < 2; ++i) {
    const Expr shifted = ShiftLeft(bits, 21);
    bits = shifted | piece();
  }
  return bits;
}

void FillUniform(const Target& target, const View& y, double low, double high) {
  Call call(target, "FillUniform");
  Require(low <= high && std::isfinite(high - low),
          "{}: needs a finite range with low <= high, got {} and {}", call.name(), low, high);
  FillRandomly(call, FloatsToFill(call, y), [&](const auto& uniform) {
    // Rounding, in the sum or in the store, could leave the range.
    const auto [least, most] = EndsOf(call.name(), low, high, y.dtype());
    return Minimum(Maximum(low + uniform() * (high - low), least), most);
  });
}

void FillNormal(const Target& target, const View& y, double mean, double deviation) {
  Call call(target, "FillNormal");
  Require(deviation >= 0 && std::isfinite(mean + deviation),
          "{}: needs a finite mean and a deviation of at least 0, got {} and {}", call.name(), mean,
          deviation);
  FillRandomly(call, FloatsToFill(call, y), [&](const auto& uniform) {
    // Box and Muller. 1 - u is never 0.
    const Expr radius = Sqrt(-2 * Log(1 - uniform()));
    const Expr cosine = Cos(2 * std::numbers::pi * uniform());
    return mean + radius * cosine * deviation;
  });
}

void FillBernoulli(const Target& target, const View& y, double probability) {
  Call call(target, "FillBernoulli");
  RequireProbability(call, probability);
  FillRandomly(call, call.Out("y", y, y.shape()),
               [&](const auto& uniform) { return IsLess(uniform(), probability); });
}

void Dropout(const Target& target, const View& x, const DropoutOutputs& outputs,
             double probability) {
  Call call(target, "Dropout");
  RequireProbability(call, probability);
  const ir::View input = call.In("x", x);
  ir::Map map = call.NewMap(FloatingArithmeticOf(input.dtype), input.shape);
  // The uniforms are f32 whatever x is, so that one seed gives one mask.
  const Expr is_kept = IsEqual(IsLess(map.formula.Uniform(DType::kF32), probability), 0);
  const Expr value = map.formula.Input(input);
  map.Store(call.Out("y", outputs.y, input.shape, {.may_be = &x}),
            Masked(value, Convert(is_kept, DType::kF32, value.type()), probability));
  if (outputs.mask.defined()) map.Store(call.Out("mask", outputs.mask, input.shape), is_kept);
  call.RunFormula(std::move(map));
}

void DropoutBackward(const Target& target, const DropoutBackwardInputs& inputs, const Gradient& dx,
                     double probability) {
  Call call(target, "DropoutBackward");
  RequireProbability(call, probability);
  const ir::View mask = call.In("mask", inputs.mask);
  const ir::View dy = call.FloatsIn("dy", inputs.dy, mask.shape);
  const auto result = call.GradientOut("dx", dx, dy.shape, {.may_be = &inputs.dy});
  if (!result) return;
  ir::Map map = call.NewMap(ArithmeticOf(dy.dtype), dy.shape);
  const Expr slope = map.formula.Input(dy);
  map.Store(*result, Masked(slope, map.formula.Input(mask), probability));
  call.Run({std::move(map)});
  call.Finish();
}

}  // namespace cleat::ops
