#include "cleat/ops/matmul.h"

#include "tensor/elementwise.h"

namespace cleat {

using internal::Differentiable;
using internal::Gradients;
using internal::Require;
using internal::Saved;
using ops::Expr;

namespace {

Tensor MatMulAs(std::string_view op, const Tensor& a, const Tensor& b, const Tensor& out) {
  internal::RequireSameDevice(op, a, b);
  const ops::MatMulInputs inputs{a.view(), b.view()};
  const Tensor y = internal::ResultTensor(op, {&a, &b}, MatMulShape(inputs, op), a.dtype(), out);
  ops::MatMul({a.device(), op}, inputs, y.view());
  return Differentiable(op, y, {&a, &b}, [&] {
    return [left = Saved(op, a), right = Saved(op, b)](const Tensor& dy, Gradients& gradients) {
      ops::MatMulBackward(dy.device(),
                          {.dy = dy.view(),
                           .a = left.view(/*is_read=*/gradients.needed(1)),
                           .b = right.view(/*is_read=*/gradients.needed(0))},
                          {.da = gradients.Destination(0), .db = gradients.Destination(1)});
    };
  });
}

void RequireVectors(std::string_view op, const Tensor& a, const Tensor& b) {
  internal::RequireSameDevice(op, a, b);
  Require(a.rank() == 1 && b.rank() == 1, "{}: operands must be vectors, got {} and {}", op,
          a.view(), b.view());
}

void RequireUpdatable(std::string_view op, const Tensor& x, const Tensor& y) {
  internal::RequireSameDevice(op, x, y);
  Require(IsFloating(y.dtype()), "{}: updates only a floating-point tensor, got {}", op, y.view());
  internal::RequireOut(op, y, y.shape(), {&x});
  x.view().BroadcastTo(y.shape(), op);
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b, const Tensor& out) {
  return MatMulAs("MatMul", a, b, out);
}

Tensor Dot(const Tensor& a, const Tensor& b, const Tensor& out) {
  RequireVectors("Dot", a, b);
  Require(a.shape() == b.shape(), "Dot: operands must have one length, got {} and {}", a.view(),
          b.view());
  return MatMulAs("Dot", a, b, out);
}

Tensor Outer(const Tensor& a, const Tensor& b, const Tensor& out) {
  RequireVectors("Outer", a, b);
  const Tensor column = Reshape(a, {a.count(), 1});
  return internal::Binary(
      "Outer", internal::ResultType::kCommon, column, b, out, [](Expr p, Expr q) { return p * q; },
      [](Expr, Expr q, Expr dy) { return dy * q; }, [](Expr p, Expr, Expr dy) { return dy * p; });
}

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& out) {
  constexpr std::string_view kName = "Linear";
  internal::RequireSameDevice(kName, x, weight);
  const ops::LinearInputs inputs{x.view(), weight.view(), internal::ViewIfAny(bias)};
  const Tensor y =
      internal::ResultTensor(kName, {&x, &weight, &bias}, LinearShape(inputs), x.dtype(), out);
  ops::Linear(x.device(), inputs, y.view());
  return Differentiable(kName, y, {&x, &weight, &bias}, [&] {
    return [input = Saved(kName, x), weights = Saved(kName, weight)](const Tensor& dy,
                                                                     Gradients& gradients) {
      ops::LinearBackward(dy.device(),
                          {.dy = dy.view(),
                           .x = input.view(/*is_read=*/gradients.needed(1)),
                           .weight = weights.view(/*is_read=*/gradients.needed(0))},
                          {.dx = gradients.Destination(0),
                           .dweight = gradients.Destination(1),
                           .dbias = gradients.Destination(2)});
    };
  });
}

Tensor Gemm(double alpha, const Tensor& a, const Tensor& b, double beta, const Tensor& c) {
  constexpr std::string_view kName = "Gemm";
  internal::RequireDefined(kName, c);
  internal::RequireSameDevice(kName, a, b);
  const ops::MatMulInputs inputs{a.view(), b.view()};
  internal::RequireOut(kName, c, MatMulShape(inputs, kName), {&a, &b});
  ops::Gemm(c.device(), inputs, c.view(), alpha, beta);
  return c;
}

Tensor Axpy(double alpha, const Tensor& x, const Tensor& y) {
  RequireUpdatable("Axpy", x, y);
  if (alpha == 0) return y;
  return Compute(
      "Axpy", internal::ResultType::kCommon, y, [&](Expr p, Expr q) { return q + alpha * p; }, x,
      y);
}

Tensor Scale(double alpha, const Tensor& x) {
  RequireUpdatable("Scale", x, x);
  if (alpha == 0) return Fill(x, 0);
  return Compute(
      "Scale", internal::ResultType::kCommon, x, [&](Expr p) { return alpha * p; }, x);
}

}  // namespace cleat
