#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Require;
using internal::Saved;
using internal::ViewOf;

namespace {

Tensor Product(std::string_view op, double alpha, const Tensor& a, const Tensor& b, double beta,
               const Tensor& out) {
  internal::RequireSameDevice(op, a, b);
  Tensor c =
      internal::ResultTensor(op, {&a, &b}, ProductShape(op, ViewOf(a), ViewOf(b)), a.dtype(), out);
  internal::EngineOf(c).Run({internal::Gemm{op, ViewOf(a), ViewOf(b), ViewOf(c), alpha, beta}});
  return c;
}

// Hands over a * b as the gradient of `input`.
void AddProduct(Gradients& gradients, size_t input, const Tensor& a, const Tensor& b) {
  gradients.Add(input, MatMul(a, b, gradients.Destination(input)));
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b, const Tensor& out) {
  constexpr std::string_view kName = "MatMul";
  return internal::Differentiable(kName, Product(kName, 1, a, b, 0, out), {&a, &b}, [&] {
    return
        [left = Saved(kName, a), right = Saved(kName, b)](const Tensor& dy, Gradients& gradients) {
          if (gradients.needed(0)) AddProduct(gradients, 0, dy, Transpose(right.get()));
          if (gradients.needed(1)) AddProduct(gradients, 1, Transpose(left.get()), dy);
        };
  });
}

Tensor Gemm(double alpha, const Tensor& a, const Tensor& b, double beta, const Tensor& c) {
  internal::RequireDefined("Gemm", c);
  return Product("Gemm", alpha, a, b, beta, c);
}

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  constexpr std::string_view kName = "Linear";
  internal::RequireSameDevice(kName, x, weight);
  Require(x.rank() == 2 && weight.rank() == 2 && x.shape()[1] == weight.shape()[1],
          "{}: x must be [batch, in] and weight [out, in], got {} and {}", kName, x.shape(),
          weight.shape());
  if (bias.defined()) {
    internal::RequireSameDevice(kName, x, bias);
    Require(bias.shape() == Shape{weight.shape()[0]} && IsFloating(bias.dtype()),
            "{}: weight {} needs a floating-point bias of shape [{}], got {}", kName,
            weight.shape(), weight.shape()[0], ViewOf(bias));
  }
  const Tensor y = Product(kName, 1, x.Detach(), Transpose(weight.Detach()), 0, {});
  if (bias.defined()) Add(y, bias.Detach(), y);
  return internal::Differentiable(kName, y, {&x, &weight, &bias}, [&] {
    return [input = Saved(kName, x), weights = Saved(kName, weight)](const Tensor& dy,
                                                                     Gradients& gradients) {
      if (gradients.needed(0)) AddProduct(gradients, 0, dy, weights.get());
      if (gradients.needed(1)) AddProduct(gradients, 1, Transpose(dy), input.get());
      gradients.Add(2, dy);
    };
  });
}

}  // namespace cleat
