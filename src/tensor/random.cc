#include <cmath>
#include <numbers>

#include "tensor/tensor_impl.h"

namespace cleat {

using internal::Expr;
using internal::Formula;
using internal::Require;

namespace {

template <typename Draw>
Tensor FillRandomly(std::string_view op, const Tensor& out, const Draw& draw) {
  internal::RequireDefined(op, out);
  internal::ResultTensor(op, {}, out.shape(), out.dtype(), out);
  internal::Engine& engine = internal::EngineOf(out);
  const DType arithmetic = out.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  internal::Random random{{Formula(op, arithmetic, out.shape())}, engine.RandomState()};
  random.map.Store(internal::ViewOf(out), draw(random.map.formula));
  engine.Run({std::move(random)});
  return out;
}

void RequireFloating(std::string_view op, const Tensor& out) {
  Require(IsFloating(out.dtype()), "{}: needs a floating-point tensor, got {}", op,
          internal::ViewOf(out));
}

}  // namespace

Tensor FillUniform(const Tensor& out, double low, double high) {
  Require(low <= high && std::isfinite(high - low),
          "FillUniform: needs a finite range with low <= high, got {} and {}", low, high);
  return FillRandomly("FillUniform", out, [&](Formula& formula) {
    RequireFloating(formula.name, out);
    const Expr value = low + formula.Uniform() * (high - low);
    return Select(IsLess(value, high), value, low);  // Rounding can reach the open end.
  });
}

Tensor FillNormal(const Tensor& out, double mean, double deviation) {
  Require(deviation >= 0 && std::isfinite(mean + deviation),
          "FillNormal: needs a finite mean and a deviation of at least 0, got {} and {}", mean,
          deviation);
  return FillRandomly("FillNormal", out, [&](Formula& formula) {
    RequireFloating(formula.name, out);
    // Box and Muller. 1 - u is never 0.
    const Expr radius = Sqrt(-2 * Log(1 - formula.Uniform()));
    const Expr cosine = Cos(2 * std::numbers::pi * formula.Uniform());
    return mean + radius * cosine * deviation;
  });
}

Tensor FillBernoulli(const Tensor& out, double probability) {
  Require(probability >= 0 && probability <= 1,
          "FillBernoulli: the probability must be in [0, 1], got {}", probability);
  return FillRandomly("FillBernoulli", out,
                      [&](Formula& formula) { return IsLess(formula.Uniform(), probability); });
}

}  // namespace cleat
