#include "cleat/ops/activations.h"

#include <numbers>

namespace cleat::ops {
namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;

// GELU's approximation is x * (1 + tanh(u)) / 2, which is x * sigmoid(2u) without the cancellation.
// 2u = x * (kLinear + kCubic * x^2).
constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715 * kLinear;

Expr NormalBelow(Expr x) { return Apply(internal::Primitive::kNormalBelow, {x}); }

}  // namespace

Expr Relu(Expr x) { return Maximum(x, 0); }
Expr ReluBackward(Expr y, Expr dy) { return Select(y, dy, 0); }

Expr LeakyRelu(Expr x, double slope) { return Select(IsLess(0, x), x, x * slope); }

Expr LeakyReluBackward(Expr x, double slope, Expr dy) {
  return Select(IsLess(0, x), dy, dy * slope);
}

Expr Elu(Expr x, double alpha) { return Select(IsLess(0, x), x, alpha * Expm1(x)); }

Expr EluBackward(Expr x, double alpha, Expr dy) {
  return Select(IsLess(0, x), dy, dy * (alpha * Exp(x)));
}

Expr Softsign(Expr x) { return x / (1 + Abs(x)); }

Expr SoftsignBackward(Expr x, Expr dy) {
  const Expr divisor = 1 + Abs(x);
  return dy / (divisor * divisor);
}

Expr Gaussian(Expr x) { return Exp(-(x * x)); }
Expr GaussianBackward(Expr x, Expr dy) { return dy * (-2 * (x * Gaussian(x))); }

Expr Softplus(Expr x) { return Maximum(x, 0) + Log1p(Exp(-Abs(x))); }
Expr SoftplusBackward(Expr x, Expr dy) { return dy * Sigmoid(x); }

Expr Silu(Expr x) { return x * Sigmoid(x); }

Expr SiluBackward(Expr x, Expr dy) {
  const Expr gate = Sigmoid(x);
  return dy * (gate * (1 + x * (1 - gate)));
}

Expr Gelu(Expr x) { return x * NormalBelow(x); }

Expr GeluBackward(Expr x, Expr dy) {
  const Expr density = Exp(-0.5 * x * x) * (kSqrtHalf * std::numbers::inv_sqrtpi);
  return dy * (NormalBelow(x) + x * density);
}

Expr GeluTanh(Expr x) { return x * Sigmoid(x * (kLinear + kCubic * x * x)); }

Expr GeluTanhBackward(Expr x, Expr dy) {
  // The slope is 0 or 1 long before the cube overflows.
  const Expr bounded = Minimum(Maximum(x, -100), 100);
  const Expr square = bounded * bounded;
  const Expr gate = Sigmoid(bounded * (kLinear + kCubic * square));
  return dy * (gate * (1 + bounded * (1 - gate) * (kLinear + 3 * kCubic * square)));
}

}  // namespace cleat::ops
