#include <algorithm>
#include <cmath>

#include "cleat/transformers.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Gradients;
using internal::Require;
using internal::Saved;
using internal::ViewOf;

namespace {

using Triple = std::array<Tensor, 3>;  // q, k and v, or their gradients.

// [batch, heads, length, size], which lies as [batch, length, heads, size].
Tensor NewHeads(const Tensor& like) {
  const Shape& shape = like.shape();
  return Transpose(Tensor(like.device(), {shape[0], shape[2], shape[1], shape[3]}, like.dtype()), 1,
                   2);
}

// Splits the last axis of [batch, length, heads * size].
Tensor AsHeads(const Tensor& joined, int64_t heads) {
  const Shape& shape = joined.shape();
  return Transpose(Reshape(joined, {shape[0], shape[1], heads, shape[2] / heads}), 1, 2);
}

Triple Unpacked(const Tensor& qkv, int64_t heads, int64_t key_heads) {
  const Tensor all = AsHeads(qkv.Detach(), heads + 2 * key_heads);
  return {Slice(all, 1, 0, heads), Slice(all, 1, heads, heads + key_heads),
          Slice(all, 1, heads + key_heads, heads + 2 * key_heads)};
}

void Validate(std::string_view op, const Triple& operands, const AttentionOptions& options) {
  const auto& [q, k, v] = operands;
  for (const Tensor* other : {&k, &v}) internal::RequireSameDevice(op, q, *other);
  Require(IsFloating(q.dtype()) && k.dtype() == q.dtype() && v.dtype() == q.dtype(),
          "{}: q, k and v must have one floating-point type, got {}, {} and {}", op, ViewOf(q),
          ViewOf(k), ViewOf(v));
  Require(q.rank() == 4 && k.rank() == 4 && v.shape() == k.shape() &&
              k.shape()[0] == q.shape()[0] && k.shape()[3] == q.shape()[3],
          "{}: needs q[batch, heads, queries, size], and k and v[batch, key heads, keys, size]; "
          "got {}, {} and {}",
          op, q.shape(), k.shape(), v.shape());
  Require(k.shape()[1] > 0 && q.shape()[1] % k.shape()[1] == 0,
          "{}: the number of key heads must divide that of heads, got {} and {}", op, k.shape()[1],
          q.shape()[1]);
  Require(std::isfinite(options.scale.value_or(1)), "{}: the scale must be finite, got {}", op,
          options.scale.value_or(1));
  if (!options.mask.defined()) return;
  internal::RequireSameDevice(op, q, options.mask);
  Require(options.mask.dtype() == DType::kBool || IsFloating(options.mask.dtype()),
          "{}: the mask must be bools or floats, got {}", op, ViewOf(options.mask));
  Require<Unsupported>(!internal::NeedsGrad(options.mask), "{}: the mask can have no gradient", op);
}

// One call, with what its backward pass needs.
class Attending {
 public:
  Attending(std::string_view name, const Triple& operands, const AttentionOptions& options) {
    Validate(name, operands, options);
    const auto& [q, k, v] = operands;
    const Shape& shape = q.shape();
    const int64_t keys = k.shape()[2];
    y_ = NewHeads(q);
    log_sums_ =
        Tensor(q.device(), {shape[0], shape[1], shape[2], 2}, internal::ArithmeticOf(q.dtype()));
    op_ = {name,
           ViewOf(q),
           ViewOf(k),
           ViewOf(v),
           ViewOf(y_),
           ViewOf(log_sums_),
           options.scale.value_or(1 / std::sqrt(static_cast<double>(shape[3]))),
           options.causal ? std::clamp(options.first_position, -shape[2], keys) : keys,
           std::nullopt};
    if (options.mask.defined()) {
      op_.mask = ViewOf(options.mask).BroadcastTo(name, {shape[0], shape[1], shape[2], keys});
    }
    Run(op_, {y_});
    for (const Tensor& tensor : {q, k, v, y_, options.mask}) {
      if (tensor.defined()) saved_.emplace_back(name, tensor);
    }
  }

  Tensor y() const { return y_.Detach(); }

  void Backward(const Tensor& dy, const Triple& gradients) const {
    for (const Saved& tensor : saved_) tensor.get();
    internal::Attention op = op_;
    op.gradient = {ViewOf(dy), ViewOf(gradients[0]), ViewOf(gradients[1]), ViewOf(gradients[2])};
    Run(op, {gradients[0], gradients[1], gradients[2]});
  }

  Triple NewGradients() const {
    return {NewHeads(saved_[0].get()), NewHeads(saved_[1].get()), NewHeads(saved_[2].get())};
  }

 private:
  void Run(const internal::Attention& op, std::initializer_list<Tensor> results) const {
    if (op.q.count() > 0 && op.k.count() > 0) {
      internal::EngineOf(y_).Run({op});
    } else {
      for (const Tensor& result : results) Fill(result, 0);
    }
  }

  internal::Attention op_{};
  Tensor y_;
  Tensor log_sums_;
  std::vector<Saved> saved_;
};

}  // namespace

Tensor Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  constexpr std::string_view kName = "Attention";
  const Attending call(kName, {q, k, v}, options);
  return internal::Differentiable(kName, call.y(), {&q, &k, &v}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      const Triple found = call.NewGradients();
      call.Backward(dy, found);
      for (const size_t input : {0, 1, 2}) gradients.Add(input, found[input]);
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
  const Attending call(kName, Unpacked(qkv, heads, key_heads), options);
  const Tensor y = Reshape(Transpose(call.y(), 1, 2),
                           {shape[0], shape[1], shape[2] / (heads + 2 * key_heads) * heads});
  return internal::Differentiable(kName, y, {&qkv}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      const Tensor found = gradients.Destination(0);
      call.Backward(AsHeads(dy, heads), Unpacked(found, heads, key_heads));
      gradients.Add(0, found);
    };
  });
}

}  // namespace cleat
