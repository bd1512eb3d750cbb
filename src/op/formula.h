// Elementwise expressions, from which both backends generate their work. Everything that is not a
// primitive (an activation, a derivative, an optimizer's update) is composed from them once.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "op/view.h"

namespace cleat::internal {

// NaN propagates through all of them. Comparisons give 0 or 1.
enum class Primitive : uint8_t {
  kInput,
  kScalar,
  kUniform,  // A random multiple of 2^-24 in [0, 1), or of 2^-53 in f64. For a Random op only.
  kNegate,
  kSqrt,
  kExp,
  kLog,
  kCos,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  kSelect,  // a != 0 ? b : c
};
inline constexpr size_t kPrimitiveCount = static_cast<size_t>(Primitive::kSelect) + 1;

struct PrimitiveInfo {
  std::string_view name;  // cl/formula.cl defines op_NAME.
  int arity;
  bool takes_integers;
};

constexpr PrimitiveInfo InfoOf(Primitive primitive) {
  constexpr std::array<PrimitiveInfo, kPrimitiveCount> kInfo = {{
      {"input", 0, true},
      {"scalar", 0, true},
      {"uniform", 0, false},
      {"negate", 1, true},
      {"sqrt", 1, false},
      {"exp", 1, false},
      {"log", 1, false},
      {"cos", 1, false},
      {"add", 2, true},
      {"subtract", 2, true},
      {"multiply", 2, true},
      {"divide", 2, false},
      {"maximum", 2, true},
      {"minimum", 2, true},
      {"less", 2, true},
      {"equal", 2, true},
      {"select", 3, true},
  }};
  return kInfo[static_cast<size_t>(primitive)];
}

// A host number. Integers keep all 64 bits.
struct Scalar {
  template <typename T>
  requires std::is_arithmetic_v<T> Scalar(T value) : real(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) integer = static_cast<int64_t>(value);
  }

  template <typename T>
  T As() const {
    return std::is_integral_v<T> ? static_cast<T>(integer) : static_cast<T>(real);
  }

  double real = 0;
  int64_t integer = 0;  // Set only from an integer: others never meet integer arithmetic.
};

using NodeId = uint16_t;

struct Node {
  Primitive primitive = Primitive::kInput;
  // Earlier nodes. A leaf holds instead its place among the inputs, scalars or uniforms.
  std::array<NodeId, 3> operands{};
};

struct Formula;

// A node of a formula that is being built. It points at the formula, so do not keep it.
struct Expr {
  Formula* formula;
  NodeId node;
};

// Nodes in evaluation order, computed for each element of `domain`.
struct Formula {
  // `arithmetic` is kF32, kF64 or kI64: inputs are converted to it, and results from it.
  Formula(std::string_view op_name, DType arithmetic_type, const Shape& shape);

  Expr Input(const View& view);  // Broadcast to the domain.
  Expr Constant(Scalar value);   // A kernel argument, so a new value compiles nothing.
  Expr Uniform();                // Independent of the formula's other uniforms.
  Expr Append(Primitive primitive, std::array<NodeId, 3> operands);

  std::string_view name;  // Of the public function, for messages. Points at a literal.
  DType arithmetic;
  Shape domain;
  std::vector<Node> nodes;
  std::vector<View> inputs;
  std::vector<Scalar> scalars;
  int uniforms = 0;
};

// The arithmetic type that loses nothing of `storage`.
DType ArithmeticFor(DType storage);

// Calls fn(T{}) with the C++ type of an arithmetic DType.
template <typename Fn>
void WithArithmeticType(DType arithmetic, const Fn& fn) {
  if (arithmetic == DType::kF32) return fn(float{});
  if (arithmetic == DType::kF64) return fn(double{});
  fn(int64_t{});
}

// An operand of a primitive: a node, or a number that becomes one.
class Term {
 public:
  Term(Expr expr) : expr_(expr) {}
  template <typename T>
  requires std::is_convertible_v<T, Scalar> Term(T value) : scalar_(value) {}

  Formula* formula() const { return expr_.formula; }
  NodeId In(Formula& formula) const {
    return expr_.formula != nullptr ? expr_.node : formula.Constant(scalar_).node;
  }

 private:
  Expr expr_{nullptr, 0};
  Scalar scalar_ = 0;
};

// At least one term must be an Expr.
Expr Apply(Primitive primitive, std::initializer_list<Term> terms);

inline Expr operator-(Expr x) { return Apply(Primitive::kNegate, {x}); }
inline Expr Sqrt(Expr x) { return Apply(Primitive::kSqrt, {x}); }
inline Expr Exp(Expr x) { return Apply(Primitive::kExp, {x}); }
inline Expr Log(Expr x) { return Apply(Primitive::kLog, {x}); }
inline Expr Cos(Expr x) { return Apply(Primitive::kCos, {x}); }
inline Expr operator+(Term a, Term b) { return Apply(Primitive::kAdd, {a, b}); }
inline Expr operator-(Term a, Term b) { return Apply(Primitive::kSubtract, {a, b}); }
inline Expr operator*(Term a, Term b) { return Apply(Primitive::kMultiply, {a, b}); }
inline Expr operator/(Term a, Term b) { return Apply(Primitive::kDivide, {a, b}); }
inline Expr Maximum(Term a, Term b) { return Apply(Primitive::kMaximum, {a, b}); }
inline Expr Minimum(Term a, Term b) { return Apply(Primitive::kMinimum, {a, b}); }
inline Expr IsLess(Term a, Term b) { return Apply(Primitive::kLess, {a, b}); }
inline Expr IsEqual(Term a, Term b) { return Apply(Primitive::kEqual, {a, b}); }
inline Expr Select(Expr condition, Term a, Term b) {
  return Apply(Primitive::kSelect, {condition, a, b});
}

}  // namespace cleat::internal
