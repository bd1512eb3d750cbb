// The op layer's activations, on tensors.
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
      "LeakyRelu", kFloating, x, out, [=](Expr p) { return ops::LeakyRelu(p, slope); },
      From::kInput, [=](Expr p, Expr dy) { return ops::LeakyReluBackward(p, slope, dy); });
}

Tensor Elu(const Tensor& x, double alpha, const Tensor& out) {
  return Unary(
      "Elu", kFloating, x, out, [=](Expr p) { return ops::Elu(p, alpha); }, From::kInput,
      [=](Expr p, Expr dy) { return ops::EluBackward(p, alpha, dy); });
}

Tensor Sigmoid(const Tensor& x, const Tensor& out) {
  return Unary(
      "Sigmoid", kFloating, x, out, [](Expr p) { return Sigmoid(p); }, From::kResult,
      [](Expr y, Expr dy) { return dy * (y * (1 - y)); });
}

Tensor Softsign(const Tensor& x, const Tensor& out) {
  return Unary("Softsign", kFloating, x, out, ops::Softsign, From::kInput, ops::SoftsignBackward);
}

Tensor Softplus(const Tensor& x, const Tensor& out) {
  return Unary("Softplus", kFloating, x, out, ops::Softplus, From::kInput, ops::SoftplusBackward);
}

Tensor Gaussian(const Tensor& x, const Tensor& out) {
  return Unary("Gaussian", kFloating, x, out, ops::Gaussian, From::kInput, ops::GaussianBackward);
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
