// Norms over the last axis, embeddings and attention.
#include <algorithm>
#include <cmath>

#include "cleat/functions.h"
#include "cleat/nn/layers.h"
#include "cleat/transformers.h"
#include "require.h"

namespace cleat::nn {
namespace {

Tensor FirstTable(std::string_view layer, const std::shared_ptr<Device>& device, int64_t count,
                  int64_t width, const EmbeddingOptions& options) {
  Require(count >= 1 && width >= 1, "{}: the count and width must be at least 1, got {} and {}",
          layer, count, width);
  return FillNormal(Tensor(device, {count, width}, options.dtype), 0, options.deviation);
}

}  // namespace

LayerNorm::LayerNorm(const std::shared_ptr<Device>& device, int64_t width,
                     const LayerOptions& options, double epsilon)
    : weight_(&AddParameter("weight", Fill(Tensor(device, {width}, options.dtype), 1))),
      epsilon_(epsilon) {
  if (options.has_bias) bias_ = &AddParameter("bias", Zeros(device, {width}, options.dtype));
}

Tensor LayerNorm::Forward(const Tensor& x) {
  return cleat::LayerNorm(x, {weight_->working, bias_ != nullptr ? bias_->working : Tensor(),
                              epsilon_, weight_->working.dtype()});
}

RmsNorm::RmsNorm(const std::shared_ptr<Device>& device, int64_t width, DType dtype, double epsilon)
    : weight_(&AddParameter("weight", Fill(Tensor(device, {width}, dtype), 1))),
      epsilon_(epsilon) {}

Tensor RmsNorm::Forward(const Tensor& x) {
  return cleat::RmsNorm(x, {weight_->working, {}, epsilon_, weight_->working.dtype()});
}

Embedding::Embedding(const std::shared_ptr<Device>& device, int64_t count, int64_t width,
                     const EmbeddingOptions& options)
    : weight_(&AddParameter("weight", FirstTable("Embedding", device, count, width, options))) {}

Tensor Embedding::Forward(const Tensor& x) {
  Require(!IsFloating(x.dtype()) && x.dtype() != DType::kBool, "Embedding: needs integers, got {}",
          ToString(x.dtype()));
  return Cast(Embed(weight_->working, x), weight_->value.dtype());
}

Tensor Embedding::Logits(const Tensor& x) const {
  return cleat::Linear(Cast(x, weight_->working.dtype()), weight_->working);
}

PositionEmbedding::PositionEmbedding(const std::shared_ptr<Device>& device, int64_t count,
                                     int64_t width, const EmbeddingOptions& options)
    : weight_(&AddParameter("weight",
                            FirstTable("PositionEmbedding", device, count, width, options))) {}

Tensor PositionEmbedding::Forward(const Tensor& x) {
  const Shape& table = weight_->value.shape();
  Require(x.rank() == 3 && x.shape()[1] <= table[0] && x.shape()[2] == table[1],
          "PositionEmbedding: needs [batch, at most {}, {}], got {}", table[0], table[1],
          ToString(x.shape()));
  return x + Cast(Slice(weight_->working, 0, 0, x.shape()[1]), x.dtype());
}

SelfAttention::SelfAttention(const std::shared_ptr<Device>& device, int64_t width,
                             const SelfAttentionOptions& attention, const LayerOptions& options)
    : heads_(attention.heads),
      key_heads_(attention.key_heads.value_or(heads_)),
      causal_(attention.causal) {
  Require(
      std::min({width, heads_, key_heads_}) >= 1 && width % heads_ == 0 && heads_ % key_heads_ == 0,
      "SelfAttention: the heads must divide the width, and the key heads the heads; got a width "
      "of {}, {} heads and {} key heads",
      width, heads_, key_heads_);
  constexpr int64_t kLargestHead = 128;  // Attention's own limit, which it would find only later.
  Require(
      width / heads_ <= kLargestHead,
      "SelfAttention: a head may have at most {} elements, and {} heads of a width of {} have {}",
      kLargestHead, heads_, width, width / heads_);
  const int64_t outputs = width / heads_ * (heads_ + 2 * key_heads_);
  weight_ = &AddParameter("in_proj_weight",
                          FillGlorotUniform(Tensor(device, {outputs, width}, options.dtype)));
  if (options.has_bias)
    bias_ = &AddParameter("in_proj_bias", Zeros(device, {outputs}, options.dtype));
  output_ = &AddPart("out_proj", std::make_unique<Linear>(device, width, width, options));
  if (options.has_bias) Fill(output_->State().at("bias"), 0);
}

Tensor SelfAttention::Forward(const Tensor& x, const Tensor& mask) {
  const Tensor qkv = cleat::Linear(Cast(x, weight_->working.dtype()), weight_->working,
                                   bias_ != nullptr ? bias_->working : Tensor());
  return output_->Forward(
      PackedAttention(qkv, heads_, key_heads_, {.causal = causal_, .mask = mask}));
}

}  // namespace cleat::nn
