// Elementwise expressions, from which both backends generate their work. Everything that is not a
// primitive (an activation, a derivative, an optimizer's update) is composed from them once.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ir/view.h"

namespace cleat::internal {

// NaN propagates through all of them, as far as it does in C. Comparisons give 0 or 1.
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
  kSigmoid,  // Composed, it would take an exact division, which is slow on a GPU.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,  // Integers truncate, and give 0 for a divisor of 0.
  kModulo,  // C's fmod, or what that division leaves.
  kPower,   // For integers, a negative exponent gives the truncated reciprocal.
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  kSelect,  // a != 0 ? b : c
};
inline constexpr size_t kPrimitiveCount = static_cast<size_t>(Primitive::kSelect) + 1;

struct PrimitiveInfo {
  std::string_view name;  // cl/programs/formula.cl defines op_NAME.
  int arity;
  bool takes_integers;
};

inline constexpr std::array<PrimitiveInfo, kPrimitiveCount> kPrimitives = {{
    {"input", 0, true},        {"scalar", 0, true},   {"position", 0, true}, {"uniform", 0, false},
    {"accumulator", 0, false}, {"convert", 1, true},  {"negate", 1, true},   {"abs", 1, true},
    {"floor", 1, false},       {"sqrt", 1, false},    {"exp", 1, false},     {"expm1", 1, false},
    {"log", 1, false},         {"log1p", 1, false},   {"sin", 1, false},     {"cos", 1, false},
    {"tanh", 1, false},        {"erf", 1, false},     {"sigmoid", 1, false}, {"add", 2, true},
    {"subtract", 2, true},     {"multiply", 2, true}, {"divide", 2, true},   {"modulo", 2, true},
    {"power", 2, true},        {"maximum", 2, true},  {"minimum", 2, true},  {"less", 2, true},
    {"equal", 2, true},        {"select", 3, true},
}};

constexpr const PrimitiveInfo& InfoOf(Primitive primitive) {
  return kPrimitives[static_cast<size_t>(primitive)];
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
  std::span<const NodeId> sources() const {
    return {operands.data(), static_cast<size_t>(InfoOf(primitive).arity)};
  }

  // Equal for equal nodes.
  uint64_t Code() const {
    return static_cast<uint64_t>(primitive) << 56 | static_cast<uint64_t>(type) << 52 |
           static_cast<uint64_t>(via) << 48 | uint64_t{operands[0]} << 32 |
           uint64_t{operands[1]} << 16 | operands[2];
  }

  Primitive primitive = Primitive::kInput;
  DType type = DType::kF32;  // kF32, kF64 or kI64. Its operands' too, except for kConvert.
  // Earlier nodes. A leaf holds instead its place among the inputs, scalars or uniforms.
  std::array<NodeId, 3> operands{};
  DType via = DType::kF32;
};

struct Formula;

// A node of a formula that is being built. It points at the formula, so do not keep it.
struct Expr {
  DType type() const;

  Formula* formula;
  NodeId node;
};

// Nodes in evaluation order, computed for each element of `domain`.
struct Formula {
  // Leaves have the type `arithmetic` unless they are given another.
  Formula(std::string_view op_name, DType arithmetic_type, const Shape& shape);

  // Broadcast to the domain.
  Expr Input(const View& view) { return Input(view, arithmetic); }
  Expr Input(const View& view, DType type);

  // A kernel argument, so a new value compiles nothing.
  Expr Constant(Scalar value) { return Constant(value, arithmetic); }
  Expr Constant(Scalar value, DType type);

  Expr Position() { return Append({Primitive::kPosition, DType::kI64}); }
  Expr Uniform();  // Independent of the formula's other uniforms.
  Expr Append(const Node& node);

  Formula Permuted(const Shape& order) const;

  bool Has(Primitive primitive) const;

  // Whether its values depend on the order of the domain's elements.
  bool IsPositional() const { return uniforms > 0 || Has(Primitive::kPosition); }

  // Keeps only what `roots` rest on, and renumbers them.
  void Prune(std::span<NodeId* const> roots);

  std::string_view name;  // Of the public function, for messages. Points at a literal.
  DType arithmetic;
  Shape domain;
  std::vector<Node> nodes;
  std::vector<View> inputs;  // Each has one node, as does each scalar.
  std::vector<Scalar> scalars;
  int uniforms = 0;
};

inline DType Expr::type() const { return formula->nodes[node].type; }

// Calls fn(T{}) with the C++ type of an arithmetic DType.
template <typename Fn>
auto WithArithmeticType(DType arithmetic, const Fn& fn) {
  if (arithmetic == DType::kF32) return fn(float{});
  if (arithmetic == DType::kF64) return fn(double{});
  return fn(int64_t{});
}

// An operand of a primitive: a node, or a number that becomes one.
struct Term {
  Term(Expr node) : expr(node) {}
  template <typename T>
  requires std::is_convertible_v<T, Scalar> Term(T value) : number(value) {}

  Expr expr{nullptr, 0};
  Scalar number = 0;
};

// At least one term must be an Expr. Those that are have one type, which the numbers take.
Expr Apply(Primitive primitive, std::initializer_list<Term> terms);

// `x` as it would be after a store as `via` and a load as `type`.
Expr Convert(Expr x, DType via, DType type);

inline Expr operator-(Expr x) { return Apply(Primitive::kNegate, {x}); }
inline Expr Abs(Expr x) { return Apply(Primitive::kAbs, {x}); }
inline Expr Floor(Expr x) { return Apply(Primitive::kFloor, {x}); }
inline Expr Sqrt(Expr x) { return Apply(Primitive::kSqrt, {x}); }
inline Expr Exp(Expr x) { return Apply(Primitive::kExp, {x}); }
inline Expr Expm1(Expr x) { return Apply(Primitive::kExpm1, {x}); }
inline Expr Log(Expr x) { return Apply(Primitive::kLog, {x}); }
inline Expr Log1p(Expr x) { return Apply(Primitive::kLog1p, {x}); }
inline Expr Sin(Expr x) { return Apply(Primitive::kSin, {x}); }
inline Expr Cos(Expr x) { return Apply(Primitive::kCos, {x}); }
inline Expr Tanh(Expr x) { return Apply(Primitive::kTanh, {x}); }
inline Expr Erf(Expr x) { return Apply(Primitive::kErf, {x}); }
inline Expr Sigmoid(Expr x) { return Apply(Primitive::kSigmoid, {x}); }
inline Expr operator+(Term a, Term b) { return Apply(Primitive::kAdd, {a, b}); }
inline Expr operator-(Term a, Term b) { return Apply(Primitive::kSubtract, {a, b}); }
inline Expr operator*(Term a, Term b) { return Apply(Primitive::kMultiply, {a, b}); }
inline Expr operator/(Term a, Term b) { return Apply(Primitive::kDivide, {a, b}); }
inline Expr Modulo(Term a, Term b) { return Apply(Primitive::kModulo, {a, b}); }
inline Expr Power(Term a, Term b) { return Apply(Primitive::kPower, {a, b}); }
inline Expr Maximum(Term a, Term b) { return Apply(Primitive::kMaximum, {a, b}); }
inline Expr Minimum(Term a, Term b) { return Apply(Primitive::kMinimum, {a, b}); }
inline Expr IsLess(Term a, Term b) { return Apply(Primitive::kLess, {a, b}); }
inline Expr IsEqual(Term a, Term b) { return Apply(Primitive::kEqual, {a, b}); }
inline Expr Select(Expr condition, Term a, Term b) {
  return Apply(Primitive::kSelect, {condition, a, b});
}

}  // namespace cleat::internal
