#include "op/formula.h"

#include <limits>

namespace cleat::internal {

DType ArithmeticFor(DType storage) {
  if (!IsFloating(storage)) return DType::kI64;
  return storage == DType::kF64 ? DType::kF64 : DType::kF32;
}

Formula::Formula(std::string_view op_name, DType arithmetic_type, const Shape& shape)
    : name(op_name), arithmetic(arithmetic_type), domain(shape) {
  nodes.reserve(8);
  inputs.reserve(2);
}

Expr Formula::Input(const View& view) {
  inputs.push_back(view.BroadcastTo(name, domain));
  return Append(Primitive::kInput, {static_cast<NodeId>(inputs.size() - 1)});
}

Expr Formula::Constant(Scalar value) {
  scalars.push_back(value);
  return Append(Primitive::kScalar, {static_cast<NodeId>(scalars.size() - 1)});
}

Expr Formula::Uniform() { return Append(Primitive::kUniform, {static_cast<NodeId>(uniforms++)}); }

Expr Formula::Append(Primitive primitive, std::array<NodeId, 3> operands) {
  Require(IsFloating(arithmetic) || InfoOf(primitive).takes_integers,
          "{}: needs a floating-point type, got integers", name);
  Require(nodes.size() < std::numeric_limits<NodeId>::max(), "{}: the formula is too long", name);
  nodes.push_back({primitive, operands});
  return {this, static_cast<NodeId>(nodes.size() - 1)};
}

Expr Apply(Primitive primitive, std::initializer_list<Term> terms) {
  const Term* expression = terms.begin();
  while (expression->formula() == nullptr) ++expression;
  Formula& formula = *expression->formula();
  std::array<NodeId, 3> operands{};
  size_t count = 0;
  for (const Term& term : terms) operands[count++] = term.In(formula);
  return formula.Append(primitive, operands);
}

}  // namespace cleat::internal
