#include "cleat/ops/attention.h"

#include <algorithm>
#include <array>

#include "cleat/transformers.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Require;
using internal::Saved;

namespace {

using Triple = std::array<ops::View, 3>;  // q, k and v, or their gradients.

// Splits the last axis of [batch, length, heads * size], which strides always can.
ops::View AsHeads(const ops::View& joined, int64_t heads) {
  const Shape& shape = joined.shape();
  return joined.Reshaped({shape[0], shape[1], heads, shape[2] / heads}).value().Transposed(1, 2);
}

Triple Unpacked(const ops::View& qkv, int64_t heads, int64_t key_heads) {
  const ops::View all = AsHeads(qkv, heads + 2 * key_heads);
  return {all.Sliced(1, 0, heads), all.Sliced(1, heads, heads + key_heads),
          all.Sliced(1, heads + key_heads, heads + 2 * key_heads)};
}

// One call, with what its backward pass needs. `operands` are views of the tensors `inputs`.
class AttentionCall {
 public:
  AttentionCall(std::string_view op, std::initializer_list<const Tensor*> inputs,
                const Triple& operands, const AttentionOptions& options)
      : operands_(operands),
        options_{options.causal, options.first_position, options.scale},
        mask_(op, options.mask) {
    const Tensor& first = **inputs.begin();
    const auto& [q, k, v] = operands;
    internal::RequireSameDevice(op, first, {&options.mask});
    Require<Unsupported>(!internal::NeedsGrad(options.mask), "{}: the mask can have no gradient",
                         op);
    y_ = Tensor(first.device(), q.shape(), q.dtype());
    internal::PutHeadsInRows(y_);
    const bool needs_grad = internal::AnyNeedsGrad(inputs);
    if (needs_grad && q.rank() == 4) {
      log_sums_ = Tensor(first.device(), {q.shape()[0], q.shape()[1], q.shape()[2], 2},
                         ArithmeticOf(q.dtype()));
    }
    ops::Attention({first.device(), op}, {.q = q, .k = k, .v = v, .mask = mask_.view()},
                   {.y = y_.view(), .log_sums = internal::ViewIfAny(log_sums_)}, options_);
    if (!needs_grad) return;
    saved_.emplace_back(op, y_);
    for (const Tensor* input : inputs) saved_.emplace_back(op, *input);
  }

  Tensor y() const { return y_.Detach(); }

  void Backward(const ops::View& dy, const Triple& gradients) const {
    for (const Saved& tensor : saved_) tensor.get();
    const auto& [q, k, v] = operands_;
    ops::AttentionBackward(y_.device(),
                           {.dy = dy,
                            .q = q,
                            .k = k,
                            .v = v,
                            .mask = mask_.view(),
                            .y = y_.view(),
                            .log_sums = log_sums_.view()},
                           {gradients[0], gradients[1], gradients[2]}, options_);
  }

 private:
  Triple operands_;
  ops::AttentionOptions options_;
  Saved mask_;
  Tensor y_;
  Tensor log_sums_;
  std::vector<Saved> saved_;
};

}  // namespace

Tensor Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  constexpr std::string_view kName = "Attention";
  internal::RequireSameDevice(kName, q, k);
  internal::RequireSameDevice(kName, q, v);
  const AttentionCall call(kName, {&q, &k, &v}, {q.view(), k.view(), v.view()}, options);
  return internal::Differentiable(kName, call.y(), {&q, &k, &v}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      const auto of = [&](size_t input) {
        return gradients.Destination(input, Gradients::Layout::kHeads);
      };
      call.Backward(dy.view(), {of(0), of(1), of(2)});
    };
  });
}

Tensor PackedAttention(const Tensor& qkv, int64_t heads, int64_t key_heads,
                       const AttentionOptions& options) {
  constexpr std::string_view kName = "PackedAttention";
  internal::RequireDefined(kName, qkv);
  const Shape& shape = qkv.shape();
  Require(qkv.rank() == 3 && std::min(heads, key_heads) >= 1 &&
              std::max(heads, key_heads) <= shape[2] && shape[2] % (heads + 2 * key_heads) == 0,
          "{}: needs [batch, length, (heads + 2 * key heads) * size], got {} for {} heads and {} "
          "key heads",
          kName, shape, heads, key_heads);
  const AttentionCall call(kName, {&qkv}, Unpacked(qkv.view(), heads, key_heads), options);
  const Tensor y = Reshape(Transpose(call.y(), 1, 2),
                           {shape[0], shape[1], shape[2] / (heads + 2 * key_heads) * heads});
  return internal::Differentiable(kName, y, {&qkv}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      call.Backward(AsHeads(dy.view(), heads),
                    Unpacked(gradients.Destination(0), heads, key_heads));
    };
  });
}

}  // namespace cleat
