// Activations and their backward passes. A backward pass takes the gradient first.
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/softplus.h>
#include <torch/library.h>

#include <limits>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

using enum Types;

bool IsTanhForm(X x, size_t argument) {
  const std::string_view form = x.call[argument].toStringView();
  Need(form == "tanh" || form == "none");
  return form == "tanh";
}

Expr IsBetween(Expr x, ops::Term low, ops::Term high) { return IsLess(low, x) * IsLess(x, high); }
Expr HardSigmoid(Expr x) { return Clamp(x + 3, 0, 6) / 6; }

Expr ScaledElu(X x) {
  return Select(IsLess(0, x[0]), x[0] * x[2], Expm1(x[0] * x[3]) * (x[1] * x[2]));
}

Expr ScaledEluBackward(X x) {
  const bool is_result = x.call[4].toBool();
  const Expr given = x[5];
  const Expr below = is_result ? given + x[1] * x[2] : x[1] * x[2] * Exp(given * x[3]);
  return x[0] * Select(IsAtMost(given, 0), x[3] * below, x[2]);
}

Expr MishBackward(X x) {
  const Expr gate = Tanh(ops::Softplus(x[1]));
  return x[0] * (gate + x[1] * Sigmoid(x[1]) * (1 - gate * gate));
}

// Of the tensor at that position, along the axis that follows it.
std::vector<at::Tensor> Halves(const Call& call, size_t argument) {
  const at::Tensor x = call.tensor(argument);
  const int axis = call.axis(argument + 1, x);
  Need(x.is_floating_point() && x.dim() > 0 && x.size(axis) % 2 == 0);
  return x.tensor_split(2, axis);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  DefineElementwise({
      {"relu", 1, kNumbers, [](X x) { return ops::Relu(x[0]); }},
      {"threshold", 1, kNumbers, [](X x) { return Select(IsAtMost(x[0], x[1]), x[2], x[0]); }},
      {"threshold_backward", 2, kNumbers,
       [](X x) { return Select(IsAtMost(x[1], x[2]), 0, x[0]); }},
      {"leaky_relu", 1, kFloats, [](X x) { return ops::LeakyRelu(x[0], x.call.real(1)); }},
      {"leaky_relu_backward", 2, kFloats,
       [](X x) {
         Need(!x.call[3].toBool() || x.call.real(2) >= 0);
         return ops::LeakyReluBackward(x[1], x.call.real(2), x[0]);
       }},
      {"elu", 1, kFloats, ScaledElu},
      {"elu_backward", 1, kFloats, ScaledEluBackward},
      {"sigmoid", 1, kToFloat, [](X x) { return Sigmoid(x[0]); }},
      {"sigmoid_backward", 2, kFloats, [](X x) { return x[0] * (x[1] * (1 - x[1])); }},
      {"tanh_backward", 2, kFloats, [](X x) { return x[0] * (1 - x[1] * x[1]); }},
      {"silu", 1, kFloats, [](X x) { return ops::Silu(x[0]); }},
      {"silu_backward", 2, kFloats, [](X x) { return ops::SiluBackward(x[1], x[0]); }},
      {"gelu", 1, kFloats,
       [](X x) { return (IsTanhForm(x, 1) ? ops::GeluTanh : ops::Gelu)(x[0]); }},
      {"gelu_backward", 2, kFloats,
       [](X x) {
         return (IsTanhForm(x, 2) ? ops::GeluTanhBackward : ops::GeluBackward)(x[1], x[0]);
       }},
      {"mish", 1, kFloats, [](X x) { return x[0] * Tanh(ops::Softplus(x[0])); }},
      {"mish_backward", 2, kFloats, MishBackward},
      {"softplus", 1, kFloats,
       [](X x) {
         const Expr scaled = x[0] * x[1];
         return Select(IsLess(x[2], scaled), x[0], ops::Softplus(scaled) / x[1]);
       }},
      {"softplus_backward", 2, kFloats,
       [](X x) {
         const Expr scaled = x[1] * x[2];
         return Select(IsLess(x[3], scaled), x[0], ops::SoftplusBackward(scaled, x[0]));
       }},
      {"hardtanh", 1, kFloats, [](X x) { return Clamp(x[0], x[1], x[2]); }},
      {"hardtanh_backward", 2, kFloats,
       [](X x) { return Select(IsAtMost(x[1], x[2]) + IsAtMost(x[3], x[1]), 0, x[0]); }},
      {"hardsigmoid", 1, kFloats, [](X x) { return HardSigmoid(x[0]); }},
      {"hardsigmoid_backward", 2, kFloats,
       [](X x) { return Select(IsBetween(x[1], -3, 3), x[0] / 6, 0); }},
      {"hardswish", 1, kFloats, [](X x) { return x[0] * HardSigmoid(x[0]); }},
      {"hardswish_backward", 2, kFloats,
       [](X x) {
         return Select(IsAtMost(x[1], -3), 0,
                       Select(IsLess(x[1], 3), x[0] * (x[1] / 3 + 0.5), x[0]));
       }},
      {"hardshrink", 1, kFloats,
       [](X x) { return Select(IsAtMost(Abs(x[0]), x.Rounded(1)), 0, x[0]); }},
      {"hardshrink_backward", 2, kFloats,
       [](X x) { return Select(IsAtMost(Abs(x[1]), x.Rounded(2)), 0, x[0]); }},
      {"softshrink", 1, kFloats,
       [](X x) {
         Need(x.call.real(1) >= 0);
         return x[0] - Clamp(x[0], -x.Rounded(1), x.Rounded(1));
       }},
      {"softshrink_backward", 2, kFloats,
       [](X x) { return Select(IsAtMost(Abs(x[1]), x.Rounded(2)), 0, x[0]); }},
      {"_prelu_kernel", 2, kFloats, [](X x) { return Select(IsLess(0, x[0]), x[0], x[0] * x[1]); }},
      {"native_dropout_backward", 1, kFloats, [](X x) { return x[0] * x[1] * x[2]; }},
  });
  Define({"log_sigmoid_forward"}, [](const Call& call) -> Results {
    const at::Tensor x = call.tensor(0);
    Need(x.is_floating_point());
    return {at::softplus(x.neg(), 1, std::numeric_limits<double>::max()).neg_(), x.new_empty({0})};
  });
  Define({"log_sigmoid_backward"}, [](const Call& call) -> Results {
    return {call.tensor(1).neg().sigmoid_().mul(call.tensor(0))};
  });
  Define({"_prelu_kernel_backward"}, [](const Call& call) -> Results {
    const at::Tensor dy = call.tensor(0);
    const at::Tensor x = call.tensor(1);
    const at::Tensor is_above = x.gt(0);
    return {dy.where(is_above, dy.mul(call.tensor(2))), dy.mul(x).masked_fill_(is_above, 0)};
  });
  Define({"glu"}, [](const Call& call) -> Results {
    const std::vector<at::Tensor> halves = Halves(call, 0);
    return {halves[0].mul(halves[1].sigmoid())};
  });
  Define({"glu_backward"}, [](const Call& call) -> Results {
    const std::vector<at::Tensor> halves = Halves(call, 1);
    const at::Tensor dy = call.tensor(0);
    const at::Tensor gate = halves[1].sigmoid();
    return {
        at::cat({dy.mul(gate), at::sigmoid_backward(dy.mul(halves[0]), gate)}, call[2].toInt())};
  });
}

}  // namespace
}  // namespace cleat::glue
