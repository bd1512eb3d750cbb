// Comparisons, logic, and choosing by them.
#include <cmath>

#include "tensor/elementwise.h"

namespace cleat {

using internal::Compute;
using internal::TensorIn;
using ops::Expr;
using enum internal::ResultType;

namespace {

Tensor Test(std::string_view op, const Operand& a, const Operand& b, const Tensor& out,
            Expr (*formula)(Expr, Expr)) {
  const NoGradScope no_grad;
  return Compute(op, kBool, out, formula, a, b);
}

Expr Not(Expr x) { return IsEqual(x, 0); }

}  // namespace

Tensor Equal(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("Equal", a, b, out, [](Expr p, Expr q) { return IsEqual(p, q); });
}

Tensor NotEqual(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("NotEqual", a, b, out, [](Expr p, Expr q) { return Not(IsEqual(p, q)); });
}

Tensor Less(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("Less", a, b, out, [](Expr p, Expr q) { return IsLess(p, q); });
}

Tensor LessEqual(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("LessEqual", a, b, out, [](Expr p, Expr q) { return IsAtMost(p, q); });
}

Tensor Greater(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("Greater", a, b, out, [](Expr p, Expr q) { return IsLess(q, p); });
}

Tensor GreaterEqual(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("GreaterEqual", a, b, out, [](Expr p, Expr q) { return IsAtMost(q, p); });
}

Tensor LogicalAnd(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("LogicalAnd", a, b, out, [](Expr p, Expr q) { return Not(Not(p) + Not(q)); });
}

Tensor LogicalOr(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("LogicalOr", a, b, out, [](Expr p, Expr q) { return Not(Not(p) * Not(q)); });
}

Tensor LogicalXor(const Operand& a, const Operand& b, const Tensor& out) {
  return Test("LogicalXor", a, b, out, [](Expr p, Expr q) { return Not(IsEqual(Not(p), Not(q))); });
}

Tensor LogicalNot(const Tensor& x, const Tensor& out) {
  const NoGradScope no_grad;
  return Compute("LogicalNot", kBool, out, Not, x);
}

Tensor IsNan(const Tensor& x, const Tensor& out) {
  return Test("IsNan", x, x, out, [](Expr p, Expr q) { return Not(IsEqual(p, q)); });
}

Tensor IsInf(const Tensor& x, const Tensor& out) {
  return Test("IsInf", x, INFINITY, out, [](Expr p, Expr q) { return IsEqual(Abs(p), q); });
}

Tensor IsFinite(const Tensor& x, const Tensor& out) {
  return Test("IsFinite", x, INFINITY, out, [](Expr p, Expr q) { return IsLess(Abs(p), q); });
}

Tensor Where(const Tensor& condition, const Operand& a, const Operand& b, const Tensor& out) {
  constexpr std::string_view kName = "Where";
  internal::RequireDefined(kName, condition);
  const Tensor truth = Cast(condition, DType::kBool);
  const Tensor y = Compute(
      kName, kCommon, out, [](Expr c, Expr p, Expr q) { return Select(c, p, q); }, truth, a, b);
  return internal::Differentiable(kName, y, {TensorIn(a), TensorIn(b)}, [&] {
    return
        [saved = internal::Saved(kName, truth)](const Tensor& dy, internal::Gradients& gradients) {
          if (gradients.needed(0)) gradients.Add(0, Where(saved.get(), dy, 0));
          if (gradients.needed(1)) gradients.Add(1, Where(saved.get(), 0, dy));
        };
  });
}

}  // namespace cleat
