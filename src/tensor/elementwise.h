// Builds elementwise functions from formulas: broadcasting, types, outputs and gradients.
#pragma once

#include <array>
#include <optional>

#include "tensor/autograd.h"

namespace cleat::internal {

// How a function's result type follows from the common type of its operands.
enum class ResultType { kCommon, kFloating, kBool };

DType CommonType(DType a, DType b);

inline const Tensor* TensorIn(const Operand& operand) {
  return std::get_if<Tensor>(&operand.value);
}

// A Map under construction, with its result.
class Elementwise {
 public:
  Elementwise(std::string_view op, std::span<const Operand> operands, ResultType type,
              const Tensor& out);

  Expr Load(const Operand& operand);
  Tensor Finish(Expr value);

 private:
  Tensor result_;
  std::optional<Map> map_;
};

// formula(operands...), with no gradient.
template <typename Fn, typename... Operands>
Tensor Compute(std::string_view op, ResultType type, const Tensor& out, const Fn& formula,
               const Operands&... arguments) {
  const std::array<Operand, sizeof...(Operands)> operands = {arguments...};
  Elementwise map(op, operands, type, out);
  // Braces fix the order of the loads, and with it the generated source.
  const auto loaded =
      std::apply([&](const auto&... each) { return std::array{map.Load(each)...}; }, operands);
  return map.Finish(std::apply(formula, loaded));
}

// What a derivative is computed from. The result is preferable: the next function saves it too.
enum class From { kInput, kResult };

// y = forward(x), whose gradient is backward(x or y, dy).
template <typename Forward, typename Backward>
Tensor Unary(std::string_view op, ResultType type, const Tensor& x, const Tensor& out,
             const Forward& forward, From from, const Backward& backward) {
  const Tensor y = Compute(op, type, out, forward, x);
  return Differentiable(op, y, {&x}, [&] {
    return [=, saved = Saved(op, from == From::kInput ? x : y)](const Tensor& dy,
                                                                Gradients& gradients) {
      gradients.Add(0, Compute(op, ResultType::kCommon, {}, backward, saved.get(), dy));
    };
  });
}

}  // namespace cleat::internal
