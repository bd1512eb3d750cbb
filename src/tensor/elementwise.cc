#include "tensor/elementwise.h"

namespace cleat::internal {

DType CommonType(DType a, DType b) {
  if (a == b) return a;
  if (IsFloating(a) != IsFloating(b)) return IsFloating(a) ? a : b;
  if (SizeOf(a) != SizeOf(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  return IsFloating(a) ? DType::kF32 : DType::kU8;  // f16 with bf16; u8 with bool.
}

Elementwise::Elementwise(std::string_view op, std::span<const Operand> operands, ResultType type,
                         const Tensor& out) {
  std::array<const Tensor*, 4> tensors{};
  Shape shape;
  DType common = DType::kBool;
  bool has_integer = false;
  bool wants_floating = type == ResultType::kFloating;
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
  result_ = ResultTensor(op, {tensors[0], tensors[1], tensors[2], tensors[3]}, shape,
                         type == ResultType::kBool ? DType::kBool : common, out);
  map_.emplace(Map{Formula(op, ArithmeticFor(common), shape)});
}

Expr Elementwise::Load(const Operand& operand) {
  Formula& formula = map_->formula;
  if (const Tensor* tensor = TensorIn(operand)) return formula.Input(ViewOf(*tensor));
  if (const double* real = std::get_if<double>(&operand.value)) return formula.Constant(*real);
  return formula.Constant(std::get<int64_t>(operand.value));
}

Tensor Elementwise::Finish(Expr value) {
  map_->Store(ViewOf(result_), value);
  EngineOf(result_).Run({*std::move(map_)});
  return result_;
}

}  // namespace cleat::internal
