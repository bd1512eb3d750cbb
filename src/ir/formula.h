// Elementwise expressions, from which both backends generate their work.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "cleat/ops/expr.h"
#include "ir/view.h"

namespace cleat::internal {

using ops::Convert;
using ops::Expr;
using ops::Scalar;

constexpr const PrimitiveInfo& InfoOf(Primitive primitive) {
  return kPrimitives[static_cast<size_t>(primitive)];
}

using NodeId = decltype(Expr::node);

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
  Expr Uniform(DType type);  // Independent of the formula's other uniforms.
  Expr Append(const Node& node);

  Formula Permuted(const Shape& order) const;

  bool Has(Primitive primitive) const;

  // Whether its values depend on the order of the domain's elements.
  bool IsPositional() const { return uniforms > 0 || Has(Primitive::kPosition); }

  // Whether a kernel's arguments have room for it, with so many outputs and axes. OpenCL promises
  // 1024 bytes of them, and a kernel has some of its own.
  static constexpr size_t kMostArgumentWords = 96;
  bool FitsInAKernel(size_t outputs, size_t rank) const {
    return (inputs.size() + outputs) * (2 + rank) + scalars.size() <= kMostArgumentWords;
  }

  // Keeps only what `roots` rest on, and renumbers them.
  void Prune(std::span<NodeId* const> roots);

  std::string_view name;  // Of the public function, for messages. Points at a literal.
  DType arithmetic;
  Shape domain;
  std::vector<Node> nodes;
  std::vector<View> inputs;  // Each has one node, as does each scalar.
  std::vector<Scalar> scalars;
  int uniforms = 0;
  bool is_pending_epilogue =
      false;  // Whether it is a user's epilogue, whose op has not been submitted.
};

// Throws unless `type` is an arithmetic one, in which elements of `storage` can be loaded.
void RequireLoadable(std::string_view op, DType storage, DType type);

// Calls fn(T{}) with the C++ type of an arithmetic DType.
template <typename Fn>
auto WithArithmeticType(DType arithmetic, const Fn& fn) {
  if (arithmetic == DType::kF32) return fn(float{});
  if (arithmetic == DType::kF64) return fn(double{});
  return fn(int64_t{});
}

}  // namespace cleat::internal
