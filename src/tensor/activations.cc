// Activations, each with its derivative.
#include <numbers>

#include "tensor/elementwise.h"

namespace cleat {

using internal::Expr;
using internal::From;
using internal::Unary;
using enum internal::ResultType;

namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;

// GELU's approximation is x * (1 + tanh(u)) / 2, which is x * sigmoid(2u) without the cancellation.
// 2u = x * (kLinear + kCubic * x^2).
constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715 * kLinear;

Expr NormalBelow(Expr x) { return 0.5 + 0.5 * Erf(x * kSqrtHalf); }

}  // namespace

Tensor Relu(const Tensor& x, const Tensor& out) {
  return Unary(
      "Relu", kCommon, x, out, [](Expr p) { return Maximum(p, 0); }, From::kResult,
      [](Expr y, Expr dy) { return Select(y, dy, 0); });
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
  return Unary(
      "Softplus", kFloating, x, out, [](Expr p) { return Softplus(p); }, From::kInput,
      [](Expr p, Expr dy) { return dy * Sigmoid(p); });
}

Tensor Gaussian(const Tensor& x, const Tensor& out) {
  return Unary(
      "Gaussian", kFloating, x, out, [](Expr p) { return Exp(-(p * p)); }, From::kInput,
      [](Expr p, Expr dy) { return dy * (-2 * (p * Exp(-(p * p)))); });
}

Tensor Silu(const Tensor& x, const Tensor& out) {
  return Unary(
      "Silu", kFloating, x, out, [](Expr p) { return p * Sigmoid(p); }, From::kInput,
      [](Expr p, Expr dy) {
        const Expr gate = Sigmoid(p);
        return dy * (gate * (1 + p * (1 - gate)));
      });
}

Tensor Gelu(const Tensor& x, const Tensor& out) {
  return Unary(
      "Gelu", kFloating, x, out, [](Expr p) { return p * NormalBelow(p); }, From::kInput,
      [](Expr p, Expr dy) {
        const Expr density = Exp(-0.5 * p * p) * (kSqrtHalf * std::numbers::inv_sqrtpi);
        return dy * (NormalBelow(p) + p * density);
      });
}

Tensor GeluTanh(const Tensor& x, const Tensor& out) {
  return Unary(
      "GeluTanh", kFloating, x, out,
      [](Expr p) { return p * Sigmoid(p * (kLinear + kCubic * p * p)); }, From::kInput,
      [](Expr unbounded, Expr dy) {
        // The slope is 0 or 1 long before the cube overflows.
        const Expr p = Minimum(Maximum(unbounded, -100), 100);
        const Expr square = p * p;
        const Expr gate = Sigmoid(p * (kLinear + kCubic * square));
        return dy * (gate * (1 + p * (1 - gate) * (kLinear + 3 * kCubic * square)));
      });
}

}  // namespace cleat
