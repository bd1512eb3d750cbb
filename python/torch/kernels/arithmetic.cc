// Arithmetic, comparisons and the elementary functions.
#include <torch/library.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

using enum Types;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Without a factor of 1, so that the kernel is the same as other callers'.
Expr Scaled(X x, size_t value, size_t factor) {
  return !x.has(factor) || (!x.call[factor].isTensor() && x.call.real(factor) == 1)
             ? x[value]
             : x[value] * x[factor];
}

Expr Quotient(X x) {
  if (!x.has(2)) return x[0] / x[1];
  if (x.call[2].toStringView() == "floor") return FlooredQuotient(x[0], x[1]);
  Need(x.call[2].toStringView() == "trunc");
  return RoundTowardZero(x[0] / x[1]);
}

Expr Raised(X x) {
  if (x.call[1].isTensor()) return Power(x[0], x[1]);
  const double exponent = x.call.real(1);
  Need(x.is_floating() || exponent >= 0);
  const Expr base = x[0];
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == 0.5) return Sqrt(base);
  return exponent == -0.5 ? 1 / Sqrt(base) : Power(base, x[1]);
}

Expr Clamped(X x) {
  Need(x.has(1) || x.has(2));
  const Expr raised = x.has(1) ? Maximum(x[0], x[1]) : x[0];
  return x.has(2) ? Minimum(raised, x[2]) : raised;
}

Expr Interpolated(X x) {
  const Expr start = x[0];
  const Expr end = x[1];
  const Expr weight = x[2];
  return Select(IsLess(Abs(weight), 0.5), start + weight * (end - start),
                end - (end - start) * (1 - weight));
}

Expr Chosen(X x, size_t condition, size_t if_true, size_t if_false) {
  Need(x.call.tensor(condition).scalar_type() == at::kBool);
  return Select(x[condition], x[if_true], x[if_false]);
}

// sqrt(1 - x^2), which keeps its digits near the ends.
Expr OtherLeg(Expr x) { return Sqrt((1 - x) * (1 + x)); }

Expr Shifted(X x, Expr (*shift)(ops::Term, ops::Term)) {
  Need(!x.call[0].isTensor() || x.call.tensor(0).scalar_type() != at::kBool);
  return shift(x[0], x[1]);
}

Expr LogitBackward(X x) {
  const double margin = std::max(x.has(2) ? x.call.real(2) : 0, 0.0);
  const Expr p = x[1];
  return Select(IsLess(p, margin) + IsLess(1 - margin, p), x.has(2) ? 0 : NAN,
                x[0] / (p * (1 - p)));
}

// e^|x| / 2, which stays finite as long as sinh and cosh do.
Expr HalfExp(Expr x) {
  const Expr root = Exp(Abs(x) * 0.5);
  return root * 0.5 * root;
}

Expr Sinh(Expr x) {
  const Expr grown = Expm1(x);
  const Expr far = HalfExp(x);
  return Select(IsLess(Abs(x), 1), 0.5 * (grown + grown / (grown + 1)),
                Sign(x) * (far - 0.25 / far));
}

Expr IsInfinite(Expr x) { return IsEqual(Abs(x), kInfinity); }

Expr LogOfSum(Expr a, Expr b) {
  return Select(IsInfinite(a) * IsEqual(a, b), a, Maximum(a, b) + Log1p(Exp(-Abs(a - b))));
}

// x * logarithm, which is 0 where x is, unless y is NaN.
Expr TimesLog(Expr x, Expr y, Expr logarithm) {
  return Select(IsNan(y), y, Select(x, x * logarithm, 0));
}

// Scaled, so that the squares neither overflow nor vanish.
Expr Hypotenuse(Expr a, Expr b) {
  const Expr longer = Maximum(Abs(a), Abs(b));
  const Expr ratio = Select(longer, Minimum(Abs(a), Abs(b)) / longer, 0);
  return Select(IsInfinite(a) + IsInfinite(b), kInfinity, longer * Sqrt(1 + ratio * ratio));
}

// Past this, x^2 + 1 is x^2 even in f64.
constexpr double kHuge = 1e9;

Expr Asinh(Expr x) {
  const Expr size = Abs(x);
  const Expr near = Log1p(size + size * size / (1 + Sqrt(1 + size * size)));
  return Select(x, Sign(x) * Select(IsLess(size, kHuge), near, Log(size) + std::numbers::ln2), x);
}

Expr Acosh(Expr x) {
  const Expr above = x - 1;
  const Expr near = Log1p(above + Sqrt(above) * Sqrt(x + 1));
  return Select(IsLess(x, kHuge), near, Log(x) + std::numbers::ln2);
}

Expr WithoutNans(X x) {
  if (!x.is_floating()) return x[0];
  const ScalarType type = x.call.tensor(0).scalar_type();
  const double largest = type == at::kDouble  ? std::numeric_limits<double>::max()
                         : type == at::kFloat ? std::numeric_limits<float>::max()
                         : type == at::kHalf  ? double{std::numeric_limits<at::Half>::max()}
                                              : double{std::numeric_limits<at::BFloat16>::max()};
  const auto given = [&](size_t i, double otherwise) {
    return x.has(i) ? x.call.real(i) : otherwise;
  };
  const Expr value = x[0];
  const Expr below = Select(IsEqual(value, -kInfinity), given(3, -largest), value);
  return Select(IsNan(value), given(1, 0),
                Select(IsEqual(value, kInfinity), given(2, largest), below));
}

Expr Logit(X x) {
  const double margin = x.has(1) ? x.call.real(1) : -1;
  const Expr given = x[0];
  const Expr p =
      margin < 0 ? given : Select(IsLess(given, margin), margin, Minimum(given, 1 - margin));
  return Log(p / (1 - p));
}

Expr Rounded(X x) {
  if (!x.has(1)) return RoundToNearest(x[0]);
  Need(x.is_floating());
  const double decimals = x.call.real(1);
  const double scale = std::pow(10, std::abs(decimals));
  return decimals < 0 ? RoundToNearest(x[0] / scale) * scale : RoundToNearest(x[0] * scale) / scale;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  using std::numbers::ln2;
  using std::numbers::pi;
  DefineElementwise({
      {"add", 2, kAny, [](X x) { return x[0] + Scaled(x, 1, 2); }},
      {"sub", 2, kNumbers, [](X x) { return x[0] - Scaled(x, 1, 2); }},
      {"rsub", 2, kNumbers, [](X x) { return x[1] - Scaled(x, 0, 2); }},
      {"mul", 2, kAny, [](X x) { return x[0] * x[1]; }},
      {"floor_divide", 2, kNumbers, [](X x) { return FlooredQuotient(x[0], x[1]); }},
      {"fmod", 2, kNumbers, [](X x) { return Modulo(x[0], x[1]); }},
      {"remainder", 2, kNumbers, [](X x) { return FlooredRemainder(x[0], x[1]); }},
      {"pow", 2, kNumbers, Raised},
      {"addcmul", 3, kNumbers, [](X x) { return x[0] + Scaled(x, 1, 3) * x[2]; }},
      {"addcdiv", 3, kFloats, [](X x) { return x[0] + Scaled(x, 1, 3) / x[2]; }},
      {"lerp", 2, kFloats, Interpolated},
      {"maximum", 2, kAny, [](X x) { return Maximum(x[0], x[1]); }},
      {"minimum", 2, kAny, [](X x) { return Minimum(x[0], x[1]); }},
      {"fmax", 2, kAny, [](X x) { return Select(IsNan(x[1]) + IsAtMost(x[1], x[0]), x[0], x[1]); }},
      {"fmin", 2, kAny, [](X x) { return Select(IsNan(x[1]) + IsAtMost(x[0], x[1]), x[0], x[1]); }},
      {"clamp", 3, kNumbers, Clamped},
      {"clamp_min", 2, kNumbers, [](X x) { return Maximum(x[0], x[1]); }},
      {"clamp_max", 2, kNumbers, [](X x) { return Minimum(x[0], x[1]); }},
      {"where", 3, kAny, [](X x) { return Chosen(x, 0, 1, 2); }},
      {"masked_fill", 1, kAny, [](X x) { return Chosen(x, 1, 2, 0); }},

      {"neg", 1, kNumbers, [](X x) { return -x[0]; }},
      {"abs", 1, kNumbers, [](X x) { return Abs(x[0]); }},
      {"sign", 1, kNumbers, [](X x) { return IsLess(0, x[0]) - IsLess(x[0], 0); }},
      {"sgn", 1, kNumbers, [](X x) { return IsLess(0, x[0]) - IsLess(x[0], 0); }},
      {"floor", 1, kNumbers, [](X x) { return RoundDown(x[0]); }},
      {"ceil", 1, kNumbers, [](X x) { return RoundUp(x[0]); }},
      {"trunc", 1, kNumbers, [](X x) { return RoundTowardZero(x[0]); }},
      {"round", 1, kNumbers, Rounded},
      {"nan_to_num", 1, kAny, WithoutNans},
      {"frac", 1, kFloats, [](X x) { return x[0] - RoundTowardZero(x[0]); }},

      {"reciprocal", 1, kToFloat, [](X x) { return 1 / x[0]; }},
      {"sqrt", 1, kToFloat, [](X x) { return Sqrt(x[0]); }},
      {"rsqrt", 1, kToFloat, [](X x) { return 1 / Sqrt(x[0]); }},
      {"exp", 1, kToFloat, [](X x) { return Exp(x[0]); }},
      {"exp2", 1, kToFloat, [](X x) { return Power(2, x[0]); }},
      {"expm1", 1, kToFloat, [](X x) { return Expm1(x[0]); }},
      {"log", 1, kToFloat, [](X x) { return Log(x[0]); }},
      {"log2", 1, kToFloat, [](X x) { return Log(x[0]) / ln2; }},
      {"log10", 1, kToFloat, [](X x) { return Log(x[0]) / std::numbers::ln10; }},
      {"log1p", 1, kToFloat, [](X x) { return Log1p(x[0]); }},
      {"sin", 1, kToFloat, [](X x) { return Sin(x[0]); }},
      {"cos", 1, kToFloat, [](X x) { return Cos(x[0]); }},
      {"tan", 1, kToFloat, [](X x) { return Sin(x[0]) / Cos(x[0]); }},
      {"asin", 1, kToFloat, [](X x) { return Atan2(x[0], OtherLeg(x[0])); }},
      {"acos", 1, kToFloat, [](X x) { return Atan2(OtherLeg(x[0]), x[0]); }},
      {"atan", 1, kToFloat, [](X x) { return Atan2(x[0], 1); }},
      {"atan2", 2, kToFloat, [](X x) { return Atan2(x[0], x[1]); }},
      {"angle", 1, kToFloat, [](X x) { return Select(IsNan(x[0]), x[0], IsLess(x[0], 0) * pi); }},
      {"sinh", 1, kToFloat, [](X x) { return Sinh(x[0]); }},
      {"cosh", 1, kToFloat, [](X x) { return HalfExp(x[0]) + 0.25 / HalfExp(x[0]); }},
      {"tanh", 1, kToFloat, [](X x) { return Tanh(x[0]); }},
      {"atanh", 1, kToFloat, [](X x) { return 0.5 * (Log1p(x[0]) - Log1p(-x[0])); }},
      {"asinh", 1, kToFloat, [](X x) { return Asinh(x[0]); }},
      {"acosh", 1, kToFloat, [](X x) { return Acosh(x[0]); }},
      {"sinc", 1, kToFloat, [](X x) { return Select(x[0], Sin(x[0] * pi) / (x[0] * pi), 1); }},
      {"logit", 1, kToFloat, Logit},
      {"logit_backward", 2, kFloats, LogitBackward},
      {"logaddexp", 2, kFloats, [](X x) { return LogOfSum(x[0], x[1]); }},
      {"logaddexp2", 2, kFloats, [](X x) { return LogOfSum(x[0] * ln2, x[1] * ln2) / ln2; }},
      {"xlogy", 2, kToFloat, [](X x) { return TimesLog(x[0], x[1], Log(x[1])); }},
      {"special_xlog1py", 2, kToFloat, [](X x) { return TimesLog(x[0], x[1], Log1p(x[1])); }},
      {"special_entr", 1, kToFloat,
       [](X x) { return Select(IsLess(x[0], 0), -kInfinity, TimesLog(-x[0], x[0], Log(x[0]))); }},
      {"hypot", 2, kFloats, [](X x) { return Hypotenuse(x[0], x[1]); }},
      {"erf", 1, kToFloat, [](X x) { return Erf(x[0]); }},
      {"erfc", 1, kToFloat, [](X x) { return Erfc(x[0]); }},
      {"copysign", 2, kToFloat, [](X x) { return CopySign(x[0], x[1]); }},
      {"heaviside", 2, kAny, [](X x) { return Select(x[0], IsLess(0, x[0]), x[1]); }},

      {"eq", 2, kCompared, [](X x) { return IsEqual(x[0], x[1]); }},
      {"ne", 2, kCompared, [](X x) { return 1 - IsEqual(x[0], x[1]); }},
      {"lt", 2, kCompared, [](X x) { return IsLess(x[0], x[1]); }},
      {"gt", 2, kCompared, [](X x) { return IsLess(x[1], x[0]); }},
      {"le", 2, kCompared, [](X x) { return IsAtMost(x[0], x[1]); }},
      {"ge", 2, kCompared, [](X x) { return IsAtMost(x[1], x[0]); }},
      {"isnan", 1, kCompared, [](X x) { return IsNan(x[0]); }},
      {"isposinf", 1, kCompared, [](X x) { return IsEqual(x[0], kInfinity); }},
      {"isneginf", 1, kCompared, [](X x) { return IsEqual(x[0], -kInfinity); }},
      {"logical_not", 1, kCompared, [](X x) { return IsEqual(x[0], 0); }},
      {"logical_and", 2, kCompared, [](X x) { return IsTrue(x[0]) * IsTrue(x[1]); }},
      {"logical_or", 2, kCompared, [](X x) { return IsTrue(x[0]) + IsTrue(x[1]); }},
      {"logical_xor", 2, kCompared, [](X x) { return IsTrue(x[0]) - IsTrue(x[1]); }},
      {"signbit", 1, kCompared,
       [](X x) { return IsLess(x.is_floating() ? CopySign(1, x[0]) : x[0], 0); }},

      {"bitwise_not", 1, kIntegers,
       [](X x) { return x[0] ^ (x.call.tensor(0).scalar_type() == at::kBool ? 1 : -1); }},
      {"bitwise_and", 2, kIntegers, [](X x) { return x[0] & x[1]; }},
      {"bitwise_or", 2, kIntegers, [](X x) { return x[0] | x[1]; }},
      {"bitwise_xor", 2, kIntegers, [](X x) { return x[0] ^ x[1]; }},
  });
  // FormsOf takes the last underscore of a name for the mark of an op in place.
  for (const char* name : {"bitwise_left_shift", "__lshift_", "__ilshift_"}) {
    DefineElementwise({{name, 2, kIntegers, [](X x) { return Shifted(x, ops::ShiftLeft); }}});
  }
  for (const char* name : {"bitwise_right_shift", "__rshift_", "__irshift_"}) {
    DefineElementwise({{name, 2, kIntegers, [](X x) { return Shifted(x, ops::ShiftRight); }}});
  }
  DefineForeach("div", [](const Call& call) {
    return RunForeach(call, {"div", 2, kToFloat, Quotient});
  });
  DefineForeach("zero", [](const Call& call) {
    return RunForeach(call, {"zero", 1, kAny, [](X x) { return x[0].Constant(0); }});
  });
  // Only without a rounding mode do integers give floats.
  DefineForms("div", 2, [](const Call& call) {
    const bool rounds = call.size() > 2 && !call[2].isNone();
    return RunElementwise(call, {"div", 2, rounds ? kNumbers : kToFloat, Quotient});
  });
}

}  // namespace
}  // namespace cleat::glue
