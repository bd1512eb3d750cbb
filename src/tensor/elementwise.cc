#include "tensor/elementwise.h"

#include <algorithm>

namespace cleat::internal {

Elementwise::Elementwise(std::string_view op, std::span<const Operand> operands, ResultType type,
                         const Tensor& out)
    : op_(op), type_(type) {
  std::array<const Tensor*, 4> tensors{};
  Shape shape;
  DType common = DType::kBool;
  bool has_integer = false;
  bool wants_floating = type == ResultType::kFloating || type == ResultType::kWideFloating;
  for (size_t i = 0; i < operands.size(); ++i) {
    tensors.at(i) = TensorIn(operands[i]);
    wants_floating |= std::holds_alternative<double>(operands[i].value);
    has_integer |= std::holds_alternative<int64_t>(operands[i].value);
    if (tensors[i] == nullptr) continue;
    RequireDefined(op, *tensors[i]);
    shape = BroadcastShapes(op, shape, tensors[i]->shape());
    common = CommonType(common, tensors[i]->dtype());
  }
  if (has_integer && common == DType::kBool) common = DType::kI64;
  if (wants_floating && !IsFloating(common)) common = DType::kF32;
  if (type == ResultType::kWideFloating) common = ArithmeticFor(common);
  common_ = common;
  result_ = ResultTensor(op, {tensors[0], tensors[1], tensors[2], tensors[3]}, shape,
                         type == ResultType::kBool ? DType::kBool : common, out);
  const auto is_channels_last = [](const Tensor* tensor) {
    return tensor != nullptr && IsChannelsLast(tensor->view());
  };
  if (shape.rank() == 4 && !out.defined() && std::ranges::any_of(tensors, is_channels_last)) {
    PutChannelsLast(result_);
  }
  // f32 holds a truth as well as i64 does, and is quicker.
  arithmetic_ = common == DType::kBool ? DType::kF32 : ArithmeticOf(common);
  formula_.emplace(shape);
}

Expr Elementwise::Load(const Operand& operand) {
  if (const Tensor* tensor = TensorIn(operand)) return formula_->Input(tensor->view(), arithmetic_);
  ops::Scalar number = NumberIn(operand);
  const bool compares = type_ == ResultType::kBool || type_ == ResultType::kCompared;
  if (compares && IsFloating(common_)) number = ops::RoundedTo(common_, number.real);
  return formula_->Constant(number, arithmetic_);
}

Tensor Elementwise::Finish(Expr value) {
  // Integers wrap in their own type, whatever they are then stored as.
  if (type_ != ResultType::kBool && !IsFloating(common_) && result_.dtype() != common_) {
    value = Convert(value, common_, value.type());
  }
  formula_->Store(result_.view(), value);
  ops::Map({result_.device(), op_}, *std::move(formula_));
  return std::move(result_);
}

Tensor Unary(std::string_view op, ResultType type, const Tensor& x, const Tensor& out,
             const Formula1& forward, From from, const Formula2& backward) {
  Tensor y = Compute(op, type, out, forward, x);
  if (!NeedsGrad(x)) return y;
  return Differentiable(op, y, {&x}, [&] {
    return [=, saved = Saved(op, from == From::kInput ? x : y)](const Tensor& dy,
                                                                Gradients& gradients) {
      gradients.Add(0, Compute(op, ResultType::kCommon, {}, backward, saved.get(), dy));
    };
  });
}

Tensor Unary(std::string_view op, ResultType type, const Tensor& x, const Tensor& out,
             const Formula1& forward) {
  if (!NeedsGrad(x)) return Compute(op, type, out, forward, x);
  return Unary(op, type, x, out, forward, From::kInput,
               [=](Expr p, Expr dy) { return ops::Derivative(forward(p), p, dy); });
}

Tensor Binary(std::string_view op, ResultType type, const Operand& a, const Operand& b,
              const Tensor& out, const Formula2& forward, const Formula3& by_a,
              const Formula3& by_b) {
  return Differentiable(op, Compute(op, type, out, forward, a, b), {TensorIn(a), TensorIn(b)}, [&] {
    return [=, p = SavedOperand(op, a), q = SavedOperand(op, b)](const Tensor& dy,
                                                                 Gradients& gradients) {
      const ResultType of_slopes = type == ResultType::kCompared ? type : ResultType::kCommon;
      for (const size_t input : {0, 1}) {
        if (!gradients.needed(input)) continue;
        gradients.Add(input,
                      Compute(op, of_slopes, {}, input == 0 ? by_a : by_b, p.get(), q.get(), dy));
      }
    };
  });
}

Tensor Binary(std::string_view op, ResultType type, const Operand& a, const Operand& b,
              const Tensor& out, const Formula2& forward) {
  return Binary(
      op, type, a, b, out, forward,
      [=](Expr p, Expr q, Expr dy) { return ops::Derivative(forward(p, q), p, dy); },
      [=](Expr p, Expr q, Expr dy) { return ops::Derivative(forward(p, q), q, dy); });
}

}  // namespace cleat::internal
