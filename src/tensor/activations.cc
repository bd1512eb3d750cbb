// Activations, each with its derivative.
#include "cleat/ops/activations.h"

#include "tensor/elementwise.h"

namespace cleat {

using internal::From;
using internal::Unary;
using ops::Expr;
using enum internal::ResultType;

Tensor Relu(const Tensor& x, const Tensor& out) {
  return Unary("Relu", kCommon, x, out, ops::Relu, From::kResult, ops::ReluBackward);
}

Tensor LeakyRelu(const Tensor& x, double slope, const Tensor& out) {
  return Unary(
      "LeakyRelu", kFloating, x, out, [=](Expr p) { return Select(IsLess(0, p), p, p * slope); },
      From::kInput, [=](Expr p, Expr dy) { return Select(IsLess(0, p), dy, dy * slope); });
}

Tensor Elu(const Tensor& x, double alpha, const Tensor& out) {
  return Unary(
      "Elu", kFloating, x, out, [=](Expr p) { return Select(IsLess(0, p), p, alpha * Expm1(p)); },
      From::kInput,
      [=](Expr p, Expr dy) { return Select(IsLess(0, p), dy, dy * (alpha * Exp(p))); });
}

Tensor Sigmoid(const Tensor& x, const Tensor& out) {
  return Unary(
      "Sigmoid", kFloating, x, out, [](Expr p) { return Sigmoid(p); }, From::kResult,
      [](Expr y, Expr dy) { return dy * (y * (1 - y)); });
}

Tensor Softsign(const Tensor& x, const Tensor& out) {
  return Unary(
      "Softsign", kFloating, x, out, [](Expr p) { return p / (1 + Abs(p)); }, From::kInput,
      [](Expr p, Expr dy) {
        const Expr divisor = 1 + Abs(p);
        return dy / (divisor * divisor);
      });
}

Tensor Softplus(const Tensor& x, const Tensor& out) {
  return Unary("Softplus", kFloating, x, out, ops::Softplus, From::kInput, ops::SoftplusBackward);
}

Tensor Gaussian(const Tensor& x, const Tensor& out) {
  return Unary(
      "Gaussian", kFloating, x, out, [](Expr p) { return Exp(-(p * p)); }, From::kInput,
      [](Expr p, Expr dy) { return dy * (-2 * (p * Exp(-(p * p)))); });
}

Tensor Silu(const Tensor& x, const Tensor& out) {
  return Unary("Silu", kFloating, x, out, ops::Silu, From::kInput, ops::SiluBackward);
}

Tensor Gelu(const Tensor& x, const Tensor& out) {
  return Unary("Gelu", kFloating, x, out, ops::Gelu, From::kInput, ops::GeluBackward);
}

Tensor GeluTanh(const Tensor& x, const Tensor& out) {
  return Unary("GeluTanh", kFloating, x, out, ops::GeluTanh, From::kInput, ops::GeluTanhBackward);
}

}  // namespace cleat
