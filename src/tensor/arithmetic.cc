// Elementwise arithmetic. A derivative is written out where it can save less, or the result.
#include "cleat/ops/rounding.h"
#include "tensor/elementwise.h"

namespace cleat {

using internal::Binary;
using internal::Compute;
using internal::Differentiable;
using internal::From;
using internal::Gradients;
using internal::SavedOperand;
using internal::TensorIn;
using internal::Unary;
using ops::Expr;
using enum internal::ResultType;

namespace {

Expr NoSlope(Expr x, Expr /*dy*/) { return x.Constant(0); }

}  // namespace

Tensor Add(const Operand& a, const Operand& b, const Tensor& out) {
  const Tensor y = Compute(
      "Add", kCommon, out, [](Expr p, Expr q) { return p + q; }, a, b);
  return Differentiable("Add", y, {TensorIn(a), TensorIn(b)}, [] {
    return [](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, dy);
      gradients.Add(1, dy);
    };
  });
}

Tensor Subtract(const Operand& a, const Operand& b, const Tensor& out) {
  const Tensor y = Compute(
      "Subtract", kCommon, out, [](Expr p, Expr q) { return p - q; }, a, b);
  return Differentiable("Subtract", y, {TensorIn(a), TensorIn(b)}, [] {
    return [](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, dy);
      if (gradients.needed(1)) gradients.Add(1, -dy);
    };
  });
}

Tensor Multiply(const Operand& a, const Operand& b, const Tensor& out) {
  constexpr std::string_view kName = "Multiply";
  const Tensor y = Compute(
      kName, kCommon, out, [](Expr p, Expr q) { return p * q; }, a, b);
  return Differentiable(kName, y, {TensorIn(a), TensorIn(b)}, [&] {
    return [p = SavedOperand(kName, a), q = SavedOperand(kName, b)](const Tensor& dy,
                                                                    Gradients& gradients) {
      if (gradients.needed(0)) gradients.Add(0, dy * q.get());
      if (gradients.needed(1)) gradients.Add(1, dy * p.get());
    };
  });
}

Tensor Divide(const Operand& a, const Operand& b, const Tensor& out) {
  constexpr std::string_view kName = "Divide";
  const Tensor y = Compute(
      kName, kFloating, out, [](Expr p, Expr q) { return p / q; }, a, b);
  return Differentiable(kName, y, {TensorIn(a), TensorIn(b)}, [&] {
    return [=, p = SavedOperand(kName, a), q = SavedOperand(kName, b)](const Tensor& dy,
                                                                       Gradients& gradients) {
      if (gradients.needed(0)) gradients.Add(0, dy / q.get());
      if (!gradients.needed(1)) return;
      const auto slope = [](Expr g, Expr top, Expr bottom) { return -g * (top / bottom / bottom); };
      gradients.Add(1, Compute(kName, kCommon, {}, slope, dy, p.get(), q.get()));
    };
  });
}

Tensor FloorDivide(const Operand& a, const Operand& b, const Tensor& out) {
  const auto flat = [](Expr p, Expr /*q*/, Expr dy) { return NoSlope(p, dy); };
  return Binary("FloorDivide", kCompared, a, b, out, ops::FlooredQuotient, flat, flat);
}

Tensor Remainder(const Operand& a, const Operand& b, const Tensor& out) {
  return Binary(
      "Remainder", kCompared, a, b, out, ops::FlooredRemainder,
      [](Expr, Expr, Expr dy) { return dy; },
      [](Expr p, Expr q, Expr dy) { return -dy * FlooredQuotient(p, q); });
}

Tensor Power(const Operand& base, const Operand& exponent, const Tensor& out) {
  // A product is many times quicker than pow, and as exact.
  const auto* real = std::get_if<double>(&exponent.value);
  const auto* integer = std::get_if<int64_t>(&exponent.value);
  const bool squares = (real != nullptr && *real == 2) || (integer != nullptr && *integer == 2);
  return Binary("Power", kCommon, base, exponent, out,
                [=](Expr p, Expr q) { return squares ? p * p : Power(p, q); });
}

Tensor Maximum(const Operand& a, const Operand& b, const Tensor& out) {
  return Binary("Maximum", kCompared, a, b, out, [](Expr p, Expr q) { return Maximum(p, q); });
}

Tensor Minimum(const Operand& a, const Operand& b, const Tensor& out) {
  return Binary("Minimum", kCompared, a, b, out, [](Expr p, Expr q) { return Minimum(p, q); });
}

Tensor Clip(const Tensor& x, const Operand& low, const Operand& high, const Tensor& out) {
  constexpr std::string_view kName = "Clip";
  const auto clip = [](Expr p, Expr least, Expr most) { return Minimum(Maximum(p, least), most); };
  const Tensor y = Compute(kName, kCompared, out, clip, x, low, high);
  return Differentiable(kName, y, {&x, TensorIn(low), TensorIn(high)}, [&] {
    return
        [=, saved = std::array{SavedOperand(kName, x), SavedOperand(kName, low),
                               SavedOperand(kName, high)}](const Tensor& dy, Gradients& gradients) {
          for (size_t input = 0; input < saved.size(); ++input) {
            const auto slope = [&](Expr p, Expr least, Expr most, Expr g) {
              const Expr is_chosen = input == 0   ? IsAtMost(least, p) * IsAtMost(p, most)
                                     : input == 1 ? IsLess(p, least) * IsAtMost(least, most)
                                                  : IsLess(most, Maximum(p, least));
              return Select(is_chosen, g, 0);
            };
            if (!gradients.needed(input)) continue;
            gradients.Add(input, Compute(kName, kCompared, {}, slope, saved[0].get(),
                                         saved[1].get(), saved[2].get(), dy));
          }
        };
  });
}

Tensor Negative(const Tensor& x, const Tensor& out) {
  const Tensor y = Compute(
      "Negative", kCommon, out, [](Expr p) { return -p; }, x);
  return Differentiable("Negative", y, {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, -dy); };
  });
}

Tensor Abs(const Tensor& x, const Tensor& out) {
  return Unary("Abs", kCommon, x, out, [](Expr p) { return Abs(p); });
}

Tensor Sign(const Tensor& x, const Tensor& out) {
  return Unary(
      "Sign", kCommon, x, out, [](Expr p) { return Sign(p); }, From::kResult, NoSlope);
}

Tensor Floor(const Tensor& x, const Tensor& out) {
  return Unary("Floor", kCommon, x, out, ops::RoundDown, From::kResult, NoSlope);
}

Tensor Ceil(const Tensor& x, const Tensor& out) {
  return Unary("Ceil", kCommon, x, out, ops::RoundUp, From::kResult, NoSlope);
}

Tensor Round(const Tensor& x, const Tensor& out) {
  return Unary("Round", kCommon, x, out, ops::RoundToNearest, From::kResult, NoSlope);
}

Tensor Sqrt(const Tensor& x, const Tensor& out) {
  return Unary(
      "Sqrt", kFloating, x, out, [](Expr p) { return Sqrt(p); }, From::kResult,
      [](Expr y, Expr dy) { return dy / (y + y); });
}

Tensor Exp(const Tensor& x, const Tensor& out) {
  return Unary(
      "Exp", kFloating, x, out, [](Expr p) { return Exp(p); }, From::kResult,
      [](Expr y, Expr dy) { return dy * y; });
}

Tensor Expm1(const Tensor& x, const Tensor& out) {
  return Unary("Expm1", kFloating, x, out, [](Expr p) { return Expm1(p); });
}

Tensor Log(const Tensor& x, const Tensor& out) {
  return Unary("Log", kFloating, x, out, [](Expr p) { return Log(p); });
}

Tensor Log1p(const Tensor& x, const Tensor& out) {
  return Unary("Log1p", kFloating, x, out, [](Expr p) { return Log1p(p); });
}

Tensor Sin(const Tensor& x, const Tensor& out) {
  return Unary("Sin", kFloating, x, out, [](Expr p) { return Sin(p); });
}

Tensor Cos(const Tensor& x, const Tensor& out) {
  return Unary("Cos", kFloating, x, out, [](Expr p) { return Cos(p); });
}

Tensor Tanh(const Tensor& x, const Tensor& out) {
  return Unary(
      "Tanh", kFloating, x, out, [](Expr p) { return Tanh(p); }, From::kResult,
      [](Expr y, Expr dy) { return dy * (1 - y * y); });
}

Tensor Erf(const Tensor& x, const Tensor& out) {
  return Unary("Erf", kFloating, x, out, [](Expr p) { return Erf(p); });
}

}  // namespace cleat
