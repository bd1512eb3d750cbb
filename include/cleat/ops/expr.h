// The math of a Formula. Everything that is not a primitive (an activation, a derivative, an
// optimizer's update) is composed from primitives once, and both backends generate their work from
// that.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "cleat/dtype.h"

namespace cleat::internal {

struct Formula;

enum class Primitive : uint8_t {
  kInput,
  kScalar,
  kPosition,     // Of the element, in the domain's row-major order.
  kUniform,      // A random multiple of 2^-24 in [0, 1), or of 2^-53 in f64. For a Random op only.
  kAccumulator,  // What an op with an epilogue has computed. For that epilogue only.
  kConvert,      // What storing the operand as `via` and loading it again gives.
  kNegate,
  kAbs,
  kFloor,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kErf,
  kErfc,
  kNormalBelow,  // The normal distribution function, in half the instructions of erf.
  kSigmoid,      // Composed, it would take an exact division, which is slow on a GPU.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kModulo,
  kPower,
  kAtan2,
  kCopySign,
  kBitwiseAnd,
  kBitwiseOr,
  kBitwiseXor,
  kShiftLeft,
  kShiftRight,
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  kSelect,
};
inline constexpr size_t kPrimitiveCount = static_cast<size_t>(Primitive::kSelect) + 1;

struct PrimitiveInfo {
  enum Takes : uint8_t { kFloats, kIntegers, kBoth };

  constexpr bool Accepts(DType type) const {
    return takes != (IsFloating(type) ? kIntegers : kFloats);
  }

  std::string_view name;  // cl/programs/formula.cl defines op_NAME.
  int arity;
  Takes takes;
};

inline constexpr auto kPrimitives = [] {
  using enum PrimitiveInfo::Takes;
  return std::array<PrimitiveInfo, kPrimitiveCount>{{
      {"input", 0, kBoth},          {"scalar", 0, kBoth},
      {"position", 0, kBoth},       {"uniform", 0, kFloats},
      {"accumulator", 0, kFloats},  {"convert", 1, kBoth},
      {"negate", 1, kBoth},         {"abs", 1, kBoth},
      {"floor", 1, kFloats},        {"sqrt", 1, kFloats},
      {"exp", 1, kFloats},          {"expm1", 1, kFloats},
      {"log", 1, kFloats},          {"log1p", 1, kFloats},
      {"sin", 1, kFloats},          {"cos", 1, kFloats},
      {"tanh", 1, kFloats},         {"erf", 1, kFloats},
      {"erfc", 1, kFloats},         {"normal_below", 1, kFloats},
      {"sigmoid", 1, kFloats},      {"add", 2, kBoth},
      {"subtract", 2, kBoth},       {"multiply", 2, kBoth},
      {"divide", 2, kBoth},         {"modulo", 2, kBoth},
      {"power", 2, kBoth},          {"atan2", 2, kFloats},
      {"copy_sign", 2, kFloats},    {"and", 2, kIntegers},
      {"or", 2, kIntegers},         {"xor", 2, kIntegers},
      {"shift_left", 2, kIntegers}, {"shift_right", 2, kIntegers},
      {"maximum", 2, kBoth},        {"minimum", 2, kBoth},
      {"less", 2, kBoth},           {"equal", 2, kBoth},
      {"select", 3, kBoth},
  }};
}();

}  // namespace cleat::internal

namespace cleat::ops {

// A number of the host's. Integers keep all 64 bits.
struct Scalar {
  template <typename T>
  requires std::is_arithmetic_v<T> Scalar(T value)
      : real(static_cast<double>(value)), is_integer(std::is_integral_v<T>) {
    if constexpr (std::is_integral_v<T>) integer = static_cast<int64_t>(value);
  }

  template <typename T>
  T As() const {
    return std::is_integral_v<T> ? static_cast<T>(integer) : static_cast<T>(real);
  }

  double real;
  int64_t integer = 0;  // Only if is_integer.
  bool is_integer;
};

// The nearest number that a floating-point type holds.
double RoundedTo(DType floating, double value);

// A value for each element of a Formula, in f32, f64 or i64. It points into the formula, so it must
// not outlive that.
struct Expr {
  DType type() const;

  // A constant of the same formula, in the type that it would take beside this.
  Expr Constant(Scalar value) const;

  internal::Formula* formula = nullptr;
  uint16_t node = 0;
};

// An operand: an Expr, or a number. Numbers are a kernel's arguments, so a new one compiles
// nothing.
struct Term {
  Term(Expr value) : expr(value) {}
  template <typename T>
  requires std::is_convertible_v<T, Scalar> Term(T value) : number(value), is_number(true) {}

  Expr expr;
  Scalar number = 0;
  bool is_number = false;
};

// The functions below take operands of one formula, and at least one Expr. They compute in the
// widest type among those, which numbers take too. Integers become f32 beside a floating-point
// number, and in a function that has no meaning for them, such as Exp. NaN propagates as in C.
Expr Apply(internal::Primitive primitive, std::initializer_list<Term> terms);

inline Expr operator-(Expr x) { return Apply(internal::Primitive::kNegate, {x}); }
inline Expr Abs(Expr x) { return Apply(internal::Primitive::kAbs, {x}); }
inline Expr Floor(Expr x) { return Apply(internal::Primitive::kFloor, {x}); }
inline Expr Sqrt(Expr x) { return Apply(internal::Primitive::kSqrt, {x}); }
inline Expr Exp(Expr x) { return Apply(internal::Primitive::kExp, {x}); }
inline Expr Expm1(Expr x) { return Apply(internal::Primitive::kExpm1, {x}); }
inline Expr Log(Expr x) { return Apply(internal::Primitive::kLog, {x}); }
inline Expr Log1p(Expr x) { return Apply(internal::Primitive::kLog1p, {x}); }
inline Expr Sin(Expr x) { return Apply(internal::Primitive::kSin, {x}); }
inline Expr Cos(Expr x) { return Apply(internal::Primitive::kCos, {x}); }
inline Expr Tanh(Expr x) { return Apply(internal::Primitive::kTanh, {x}); }
inline Expr Erf(Expr x) { return Apply(internal::Primitive::kErf, {x}); }
inline Expr Erfc(Expr x) { return Apply(internal::Primitive::kErfc, {x}); }
inline Expr Sigmoid(Expr x) { return Apply(internal::Primitive::kSigmoid, {x}); }
inline Expr operator+(Term a, Term b) { return Apply(internal::Primitive::kAdd, {a, b}); }
inline Expr operator-(Term a, Term b) { return Apply(internal::Primitive::kSubtract, {a, b}); }
inline Expr operator*(Term a, Term b) { return Apply(internal::Primitive::kMultiply, {a, b}); }
inline Expr Maximum(Term a, Term b) { return Apply(internal::Primitive::kMaximum, {a, b}); }
inline Expr Minimum(Term a, Term b) { return Apply(internal::Primitive::kMinimum, {a, b}); }

// Integers truncate, and give 0 for a divisor of 0. Modulo is what that leaves, or C's fmod.
inline Expr operator/(Term a, Term b) { return Apply(internal::Primitive::kDivide, {a, b}); }
inline Expr Modulo(Term a, Term b) { return Apply(internal::Primitive::kModulo, {a, b}); }

// For integers, a negative exponent gives the truncated reciprocal.
inline Expr Power(Term a, Term b) { return Apply(internal::Primitive::kPower, {a, b}); }

inline Expr Atan2(Term y, Term x) { return Apply(internal::Primitive::kAtan2, {y, x}); }
inline Expr CopySign(Term a, Term b) { return Apply(internal::Primitive::kCopySign, {a, b}); }

// For integers only. A shift by less than 0 or more than 63 moves every bit out, and one to the
// right keeps the sign.
inline Expr operator&(Term a, Term b) { return Apply(internal::Primitive::kBitwiseAnd, {a, b}); }
inline Expr operator|(Term a, Term b) { return Apply(internal::Primitive::kBitwiseOr, {a, b}); }
inline Expr operator^(Term a, Term b) { return Apply(internal::Primitive::kBitwiseXor, {a, b}); }
inline Expr operator~(Expr x) { return x ^ -1; }
inline Expr ShiftLeft(Term a, Term b) { return Apply(internal::Primitive::kShiftLeft, {a, b}); }
inline Expr ShiftRight(Term a, Term b) { return Apply(internal::Primitive::kShiftRight, {a, b}); }

// These give 0 or 1.
inline Expr IsLess(Term a, Term b) { return Apply(internal::Primitive::kLess, {a, b}); }
inline Expr IsEqual(Term a, Term b) { return Apply(internal::Primitive::kEqual, {a, b}); }
inline Expr IsAtMost(Term a, Term b) {
  const Expr is_less = IsLess(a, b);
  return is_less + IsEqual(a, b);
}

// condition != 0 ? a : b. The condition's type counts only if both others are numbers.
inline Expr Select(Expr condition, Term a, Term b) {
  return Apply(internal::Primitive::kSelect, {condition, a, b});
}

inline Expr Sign(Expr x) { return Select(IsEqual(x, x), IsLess(0, x) - IsLess(x, 0), x); }

// `x` as it would be after a store as `stored`, and a load as `type`: kF32, kF64 or kI64.
Expr Convert(Expr x, DType stored, DType type);
inline Expr Convert(Expr x, DType stored) { return Convert(x, stored, ArithmeticFor(stored)); }

// The backward pass of a formula: `dy` times the derivative of `y` by `x`, which is the very Expr
// that `y` was made from, not a second Input of its view. Equal operands of Maximum or Minimum get
// half each. As in any autograd, a value that overflows gives NaN, even if a Select passes it over.
Expr Derivative(Expr y, Expr x, Expr dy);

}  // namespace cleat::ops
