// Builds elementwise functions from formulas: broadcasting, types, outputs and gradients.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "tensor/autograd.h"

namespace cleat::internal {

// How a function's result type follows from the common type of its operands.
enum class ResultType {
  kCommon,
  // The same, for a function that jumps or bends where its operands meet. As for kBool, numbers are
  // first rounded to the type, or a tensor that was filled with 0.1 would not equal 0.1.
  kCompared,
  kFloating,
  kWideFloating,  // f32 for halves too.
  kBool,
};

inline const Tensor* TensorIn(const Operand& operand) {
  return std::get_if<Tensor>(&operand.value);
}

inline ops::Scalar NumberIn(const Operand& operand) {
  const double* real = std::get_if<double>(&operand.value);
  return real != nullptr ? ops::Scalar(*real) : ops::Scalar(std::get<int64_t>(operand.value));
}

// A formula under construction, with its result.
class Elementwise {
 public:
  Elementwise(std::string_view op, std::span<const Operand> operands, ResultType type,
              const Tensor& out);

  Expr Load(const Operand& operand);
  Tensor Finish(Expr value);

 private:
  std::string_view op_;
  Tensor result_;
  DType common_;
  DType arithmetic_;
  ResultType type_;
  std::optional<ops::Formula> formula_;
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

using Formula1 = std::function<Expr(Expr)>;
using Formula2 = std::function<Expr(Expr, Expr)>;
using Formula3 = std::function<Expr(Expr, Expr, Expr)>;

// What a derivative is computed from. The result is preferable: the next function saves it too.
enum class From { kInput, kResult };

// y = forward(x), whose gradient is backward(x or y, dy).
Tensor Unary(std::string_view op, ResultType type, const Tensor& x, const Tensor& out,
             const Formula1& forward, From from, const Formula2& backward);

// The same with ops::Derivative, which works from x.
Tensor Unary(std::string_view op, ResultType type, const Tensor& x, const Tensor& out,
             const Formula1& forward);

// y = forward(a, b), whose gradients are by_a(a, b, dy) and by_b(a, b, dy).
Tensor Binary(std::string_view op, ResultType type, const Operand& a, const Operand& b,
              const Tensor& out, const Formula2& forward, const Formula3& by_a,
              const Formula3& by_b);

// The same with ops::Derivative.
Tensor Binary(std::string_view op, ResultType type, const Operand& a, const Operand& b,
              const Tensor& out, const Formula2& forward);

}  // namespace cleat::internal
