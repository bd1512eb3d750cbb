#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "tensor/elementwise.h"

namespace cleat {

using internal::Expr;
using internal::Formula;
using internal::Require;
using internal::Rounded;
using internal::ViewOf;

namespace {

template <typename Draw>
Tensor FillRandomly(std::string_view op, const Tensor& out, const Draw& draw) {
  internal::RequireDefined(op, out);
  internal::RequireOut(op, out, out.shape());
  internal::Engine& engine = internal::EngineOf(out);
  const DType arithmetic = out.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  internal::Random random{{Formula(op, arithmetic, out.shape())}, engine.RandomState()};
  random.map.Store(ViewOf(out), draw(random.map.formula));
  engine.Run({std::move(random)});
  return out;
}

void RequireFloating(std::string_view op, const Tensor& out) {
  Require(IsFloating(out.dtype()), "{}: needs a floating-point tensor, got {}", op, ViewOf(out));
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
std::pair<double, double> EndsOf(double low, double high, DType dtype) {
  const double first = Rounded(low, dtype);
  const double end = Rounded(high, dtype);
  Require(std::isfinite(first) && std::isfinite(end) &&
              std::isfinite(Rounded(high - low, ArithmeticFor(dtype))),
          "FillUniform: the range from {} to {} is too large for {}", low, high, dtype);
  if (low == high) return {first, first};
  const double least = first < low ? NextAbove(first, dtype) : first;
  Require(least < high, "FillUniform: {} has no number in [{}, {})", dtype, low, high);
  return {least, std::max(least, -NextAbove(-end, dtype))};
}

enum class Fans { kIn, kInAndOut };

// Fills with a mean of 0 and a variance of gain^2 * 2 over the sum of the fans.
Tensor Initialise(std::string_view op, const Tensor& out, double gain, Fans which, bool is_normal) {
  internal::RequireDefined(op, out);
  RequireFloating(op, out);
  Require(out.rank() >= 2 && gain >= 0 && std::isfinite(gain),
          "{}: needs weights of shape [outputs, inputs, ...] and a finite gain of at least 0, got "
          "{} and {}",
          op, ViewOf(out), gain);
  if (out.count() == 0) return out;
  const int64_t fans =
      out.count() / out.shape()[0] + (which == Fans::kIn ? 0 : out.count() / out.shape()[1]);
  const double deviation = gain * std::sqrt(2 / static_cast<double>(fans));
  const double bound = std::numbers::sqrt3 * deviation;
  return is_normal ? FillNormal(out, 0, deviation) : FillUniform(out, -bound, bound);
}

}  // namespace

Tensor FillUniform(const Tensor& out, double low, double high) {
  Require(low <= high && std::isfinite(high - low),
          "FillUniform: needs a finite range with low <= high, got {} and {}", low, high);
  return FillRandomly("FillUniform", out, [&](Formula& formula) {
    RequireFloating(formula.name, out);
    // Rounding, in the sum or in the store, could leave the range.
    const auto [least, most] = EndsOf(low, high, out.dtype());
    return Minimum(Maximum(low + formula.Uniform() * (high - low), least), most);
  });
}

Tensor FillNormal(const Tensor& out, double mean, double deviation) {
  Require(deviation >= 0 && std::isfinite(mean + deviation),
          "FillNormal: needs a finite mean and a deviation of at least 0, got {} and {}", mean,
          deviation);
  return FillRandomly("FillNormal", out, [&](Formula& formula) {
    RequireFloating(formula.name, out);
    // Box and Muller. 1 - u is never 0.
    const Expr radius = Sqrt(-2 * Log(1 - formula.Uniform()));
    const Expr cosine = Cos(2 * std::numbers::pi * formula.Uniform());
    return mean + radius * cosine * deviation;
  });
}

Tensor FillBernoulli(const Tensor& out, double probability) {
  Require(probability >= 0 && probability <= 1,
          "FillBernoulli: the probability must be in [0, 1], got {}", probability);
  return FillRandomly("FillBernoulli", out,
                      [&](Formula& formula) { return IsLess(formula.Uniform(), probability); });
}

Tensor FillGlorotUniform(const Tensor& out, double gain) {
  return Initialise("FillGlorotUniform", out, gain, Fans::kInAndOut, /*is_normal=*/false);
}

Tensor FillGlorotNormal(const Tensor& out, double gain) {
  return Initialise("FillGlorotNormal", out, gain, Fans::kInAndOut, /*is_normal=*/true);
}

Tensor FillHeUniform(const Tensor& out, double gain) {
  return Initialise("FillHeUniform", out, gain, Fans::kIn, /*is_normal=*/false);
}

Tensor FillHeNormal(const Tensor& out, double gain) {
  return Initialise("FillHeNormal", out, gain, Fans::kIn, /*is_normal=*/true);
}

Tensor Dropout(const Tensor& x, double probability, const Tensor& out) {
  constexpr std::string_view kName = "Dropout";
  internal::RequireDefined(kName, x);
  Require(probability >= 0 && probability <= 1, "{}: the probability must be in [0, 1], got {}",
          kName, probability);
  const DType dtype = internal::FloatingFor(x.dtype());
  const Tensor y = internal::ResultTensor(kName, {&x}, x.shape(), dtype, out);
  const auto apply = [scale = probability < 1 ? 1 / (1 - probability) : 0](Expr value, Expr kept) {
    return value * (kept * scale);
  };

  // The uniforms are f32 whatever x is, so that one seed gives one mask.
  internal::Engine& engine = internal::EngineOf(x);
  internal::Random random{{Formula(kName, DType::kF32, x.shape())}, engine.RandomState()};
  Formula& formula = random.map.formula;
  const Expr kept = IsEqual(IsLess(formula.Uniform(), probability), 0);
  const Expr value = formula.Input(ViewOf(x), internal::ArithmeticOf(dtype));
  random.map.Store(ViewOf(y), apply(value, Convert(kept, DType::kF32, value.type())));
  const Tensor mask =
      internal::NeedsGrad(x) ? Tensor(x.device(), x.shape(), DType::kBool) : Tensor();
  if (mask.defined()) random.map.Store(ViewOf(mask), kept);
  engine.Run({std::move(random)});
  return internal::Differentiable(kName, y, {&x}, [&] {
    return [=](const Tensor& dy, internal::Gradients& gradients) {
      gradients.Add(0, Compute(kName, internal::ResultType::kCommon, {}, apply, dy, mask));
    };
  });
}

}  // namespace cleat
