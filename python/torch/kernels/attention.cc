// scaled_dot_product_attention takes cleat's fused kernel where it can, and else PyTorch's own
// composition of matmuls and a softmax.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "kernels/kernel.h"
#include "runtime/generator.h"

namespace cleat::glue {
namespace {

constexpr int64_t kLargestHead = 256;

int64_t ChooseAttention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                        const std::optional<at::Tensor>& mask, double /*dropout*/, bool is_causal,
                        std::optional<double> /*scale*/, bool shares_heads) {
  const bool has_mask = mask && mask->defined();
  // Under torch.compile, sizes may be symbols.
  const auto agree = [&](const at::Tensor& x, int64_t axis) {
    return x.sym_size(axis) == k.sym_size(axis);
  };
  const bool fits = q.dim() == 4 && k.dim() == 4 && v.dim() == 4 && !q.is_nested() &&
                    q.is_floating_point() && FindDType(q.scalar_type()) && q.sym_numel() > 0 &&
                    k.sym_numel() > 0 && k.sym_sizes() == v.sym_sizes() && agree(q, 0) &&
                    agree(q, 3) &&
                    (shares_heads ? q.sym_size(1) % k.sym_size(1) == 0 : agree(q, 1)) &&
                    q.sym_size(3) <= kLargestHead && !(has_mask && is_causal);
  // cleat's kernel stands in for any of the fused ones that a program may ask for.
  const at::Context& settings = at::globalContext();
  const bool is_allowed = settings.userEnabledOverrideableSDP() || settings.userEnabledFlashSDP() ||
                          settings.userEnabledMemEfficientSDP() || settings.userEnabledCuDNNSDP();
  // PyTorch has no rules for it under vmap and the other transforms.
  const bool is_transformed =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
  const bool is_fused = fits && is_allowed && !is_transformed;
  return static_cast<int64_t>(is_fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

Results Attend(const Call& call) {
  const at::Tensor q = call.tensor(0);
  const at::Tensor y = at::empty_like(q);
  const at::Tensor log_sums =
      NewTensor({q.size(0), q.size(1), q.size(2), 2}, WideType(q.scalar_type()));
  const bool drops = call.real(4) > 0;
  const at::Tensor seeds = NewTensor({q.size(0), drops ? q.size(1) : 0}, at::kLong);
  std::optional<DrawingFrom> generator;
  if (drops) generator.emplace(std::nullopt);
  ops::Attention(
      call, {ViewOf(q), call.view(1), call.view(2), call.view(3)},
      {ViewOf(y), ViewOf(log_sums), ViewOf(seeds)},
      {.causal = call[5].toBool(), .scale = call[7].toOptional<double>(), .dropout = call.real(4)});
  return {y,
          log_sums,
          at::Tensor(),
          at::Tensor(),
          q.size(2),
          call.tensor(1).size(2),
          seeds,
          NewTensor({0}, at::kLong),
          at::Tensor()};
}

Results AttendBackward(const Call& call) {
  const c10::List<bool> asked = call[5].toBoolList();
  const auto gradient = [&](size_t i) {
    return asked.get(i) && call.tensor(i + 1).defined() ? at::empty_like(call.tensor(i + 1))
                                                        : at::Tensor();
  };
  const std::array gradients = {gradient(0), gradient(1), gradient(2), gradient(3)};
  const auto& [dq, dk, dv, dmask] = gradients;
  ops::AttentionBackward(call,
                         {call.view(0), call.view(1), call.view(2), call.view(3), call.view(4),
                          call.view(6), call.view(7), call.view(14)},
                         {ViewOf(dq), ViewOf(dk), ViewOf(dv), ViewOf(dmask)},
                         {.causal = call[13].toBool(),
                          .scale = call[16].toOptional<double>(),
                          .dropout = call.real(12)});
  return {dq, dk, dv, dmask};
}

// What nn.MultiheadAttention calls in evaluation. A mask says what a query does not see.
Results AttendWithProjections(const Call& call) {
  const int64_t heads = call[4].toInt();
  const std::vector<at::Tensor> weights = call.tensor(5).chunk(3);
  const std::vector<at::Tensor> biases = call.tensor(6).chunk(3);
  Need(call.tensor(0).dim() == 3 && !call.tensor(0).is_nested());
  const auto project = [&](size_t i) {
    return at::linear(call.tensor(i), weights.at(i), biases.at(i))
        .unflatten(2, {heads, -1})
        .transpose(1, 2);
  };
  at::Tensor hidden = call.tensor(9);
  if (hidden.defined()) hidden = hidden.to(at::kBool);
  const bool hides_padding = call[12].toOptional<int64_t>() == 1;
  if (hidden.defined() && hides_padding) hidden = hidden.unsqueeze(1).unsqueeze(1);
  const at::Tensor q = project(0);
  at::Tensor y;
  at::Tensor shares;
  if (call[10].toBool()) {
    const at::Tensor scores = q.matmul(project(1).mT()).div_(std::sqrt(q.size(3)));
    if (hidden.defined()) scores.masked_fill_(hidden, -std::numeric_limits<double>::infinity());
    shares = scores.softmax(-1);
    y = shares.matmul(project(2));
    if (call[11].toBool()) shares = shares.mean(1);
  } else {
    y = at::scaled_dot_product_attention(
        q, project(1), project(2),
        hidden.defined() ? std::optional(hidden.logical_not()) : std::nullopt);
  }
  return {at::linear(y.transpose(1, 2).flatten(2), call.tensor(7), call.tensor(8)), shares};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(ChooseAttention);
  library.impl("_fused_sdp_choice", ChooseAttention);
  Define({"_scaled_dot_product_fused_attention_overrideable"}, Attend);
  Define({"_scaled_dot_product_fused_attention_overrideable_backward"}, AttendBackward);
  Define({"_native_multi_head_attention"}, AttendWithProjections);
  // Or nn.TransformerEncoder would make nested tensors.
  Define({"_nested_tensor_from_mask_left_aligned"}, [](const Call&) { return Results{false}; });
}

}  // namespace
}  // namespace cleat::glue
