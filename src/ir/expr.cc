#include <optional>
#include <utility>

#include "cleat/thread_context.h"
#include "ir/elements.h"
#include "ir/formula.h"

namespace cleat::ops {

using internal::Node;
using internal::Primitive;
using internal::Require;

namespace {

internal::Formula& FormulaOf(const Expr& expr) {
  Require(expr.formula != nullptr, "Formula: an Expr has been given no value");
  return *expr.formula;
}

// Of the terms that settle a primitive's type.
DType WidestType(std::span<const Term> terms, const Expr& lead, bool takes_integers) {
  std::optional<DType> widest;
  bool wants_floating = !takes_integers;
  for (const Term& term : terms) {
    if (term.is_number) {
      wants_floating |= !term.number.is_integer;
    } else {
      widest = widest ? CommonType(*widest, term.expr.type()) : term.expr.type();
    }
  }
  const DType type = widest ? *widest : lead.type();
  return wants_floating && !IsFloating(type) ? ArithmeticOf(DType::kF32) : type;
}

}  // namespace

double RoundedTo(DType floating, double value) {
  Require(IsFloating(floating), "RoundedTo: needs a floating-point type, got {}", floating);
  double stored = 0;
  internal::StorerFor(floating, DType::kF64)(&stored, 1, &value, 1, 1);
  internal::LoaderFor(floating, DType::kF64)(&value, 1, &stored, 1, 1);
  return value;
}

DType Expr::type() const { return FormulaOf(*this).nodes[node].type; }

Expr Expr::Constant(Scalar value) const {
  const std::array<Term, 2> both = {*this, value};
  return FormulaOf(*this).Constant(value, WidestType(both, *this, /*takes_integers=*/true));
}

Expr Apply(Primitive primitive, std::initializer_list<Term> terms) {
  Require(primitive > Primitive::kConvert &&
              static_cast<size_t>(primitive) < internal::kPrimitiveCount &&
              std::cmp_equal(terms.size(), InfoOf(primitive).arity),
          "Formula: primitive {} does not take {} operands", static_cast<int>(primitive),
          terms.size());
  const Term* lead = terms.begin();
  while (lead != terms.end() && lead->is_number) ++lead;
  Require(lead != terms.end(), "Formula: at least one operand must be an Expr");
  internal::Formula& formula = FormulaOf(lead->expr);
  const size_t conditions = primitive == Primitive::kSelect ? 1 : 0;
  Node node{primitive, WidestType(std::span(terms).subspan(conditions), lead->expr,
                                  InfoOf(primitive).Accepts(DType::kI64))};
  size_t count = 0;
  for (const Term& term : terms) {
    Expr operand = term.is_number ? formula.Constant(term.number, node.type) : term.expr;
    Require(operand.formula == &formula, "Formula: operands must belong to one formula");
    if (operand.type() != node.type) {
      operand = Convert(operand, count < conditions ? DType::kBool : operand.type(), node.type);
    }
    node.operands[count++] = operand.node;
  }
  return formula.Append(node);
}

Expr Convert(Expr x, DType stored, DType type) {
  const Node& node = FormulaOf(x).nodes[x.node];
  internal::RequireLoadable(x.formula->name, stored, type);
  const bool is_truth = node.primitive == Primitive::kLess || node.primitive == Primitive::kEqual;
  const bool is_rounded = node.primitive == Primitive::kConvert && node.via == stored &&
                          ArithmeticFor(stored) == node.type;
  if (node.type == type && (stored == type || is_truth || is_rounded)) return x;
  return x.formula->Append({Primitive::kConvert, type, {x.node}, stored});
}

}  // namespace cleat::ops
