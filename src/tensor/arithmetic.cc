// Elementwise functions, each with its derivative.
#include "tensor/elementwise.h"

namespace cleat {

using internal::Compute;
using internal::Differentiable;
using internal::Expr;
using internal::From;
using internal::Gradients;
using internal::TensorIn;
using internal::Unary;
using enum internal::ResultType;

namespace {

// An operand kept for a backward closure.
class SavedOperand {
 public:
  SavedOperand(std::string_view op, const Operand& operand) {
    if (const Tensor* tensor = TensorIn(operand)) {
      saved_.emplace(op, *tensor);
    } else {
      number_ = operand;
    }
  }

  Operand get() const { return saved_ ? saved_->get() : number_; }

 private:
  std::optional<internal::Saved> saved_;
  Operand number_ = 0;
};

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

Tensor Equal(const Operand& a, const Operand& b, const Tensor& out) {
  return Compute(
      "Equal", kBool, out, [](Expr p, Expr q) { return IsEqual(p, q); }, a, b);
}

Tensor Negative(const Tensor& x, const Tensor& out) {
  const Tensor y = Compute(
      "Negative", kCommon, out, [](Expr p) { return -p; }, x);
  return Differentiable("Negative", y, {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, -dy); };
  });
}

Tensor Relu(const Tensor& x, const Tensor& out) {
  return Unary(
      "Relu", kCommon, x, out, [](Expr p) { return Maximum(p, 0); }, From::kResult,
      [](Expr y, Expr dy) { return Select(y, dy, 0); });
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

Tensor Log(const Tensor& x, const Tensor& out) {
  return Unary(
      "Log", kFloating, x, out, [](Expr p) { return Log(p); }, From::kInput,
      [](Expr p, Expr dy) { return dy / p; });
}

}  // namespace cleat
