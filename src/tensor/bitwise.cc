#include "tensor/elementwise.h"

namespace cleat {

using ops::Expr;

namespace {

// Bools arrive as floats, which makes other functions of them quicker.
Tensor OnBits(std::string_view op, const Operand& a, const Operand& b, const Tensor& out,
              Expr (*formula)(ops::Term, ops::Term)) {
  for (const Operand* operand : {&a, &b}) {
    const Tensor* tensor = internal::TensorIn(*operand);
    if (tensor != nullptr) internal::RequireDefined(op, *tensor);
    internal::Require(
        tensor != nullptr ? !IsFloating(tensor->dtype()) : internal::NumberIn(*operand).is_integer,
        "{}: needs integers or bools, got floats", op);
  }
  const auto on_integers = [&](Expr p, Expr q) {
    const Expr left = Convert(p, DType::kI64);
    return formula(left, Convert(q, DType::kI64));
  };
  return internal::Compute(op, internal::ResultType::kCommon, out, on_integers, a, b);
}

}  // namespace

Tensor BitwiseAnd(const Operand& a, const Operand& b, const Tensor& out) {
  return OnBits("BitwiseAnd", a, b, out, ops::operator&);
}
Tensor BitwiseOr(const Operand& a, const Operand& b, const Tensor& out) {
  return OnBits("BitwiseOr", a, b, out, ops::operator|);
}
Tensor BitwiseXor(const Operand& a, const Operand& b, const Tensor& out) {
  return OnBits("BitwiseXor", a, b, out, ops::operator^);
}

Tensor BitwiseInvert(const Tensor& x, const Tensor& out) {
  internal::RequireDefined("BitwiseInvert", x);
  return x.dtype() == DType::kBool ? LogicalNot(x, out)
                                   : OnBits("BitwiseInvert", x, -1, out, ops::operator^);
}

Tensor LeftShift(const Operand& a, const Operand& b, const Tensor& out) {
  return OnBits("LeftShift", a, b, out, ops::ShiftLeft);
}
Tensor RightShift(const Operand& a, const Operand& b, const Tensor& out) {
  return OnBits("RightShift", a, b, out, ops::ShiftRight);
}

}  // namespace cleat
