// A decoder with RMS norms, rotary embeddings, grouped heads and SwiGLU, written as a user would:
// a training step, and the decoding of one token.
#include <cmath>

#include "cleat/cleat.h"
#include "training.h"

namespace cleat::bench {
namespace {

constexpr int64_t kWords = 32000;
constexpr int64_t kKeyHeadsShare = 4;  // So many heads have the same keys.

struct LlamaSizes {
  int64_t layers;
  int64_t width;
  int64_t head;
  int64_t inner;
};

// The tokens of one call, in each of `batch` sequences.
struct Span {
  int64_t batch;
  int64_t first;  // The earlier ones are in a cache.
  int64_t count;
};

class Rotation {
 public:
  Rotation(const BenchRun& run, int64_t head, const Span& span) {
    const auto range = [&](int64_t begin, int64_t end) {
      return Arange(run.device, static_cast<double>(begin), static_cast<double>(end));
    };
    const Tensor rates = Exp(range(0, head / 2) * (-2 * std::log(1e4) / static_cast<double>(head)));
    const Tensor half = Outer(range(span.first, span.first + span.count), rates);
    const Tensor angles = Reshape(Concatenate({half, half}, 1), {span.count, 1, head});
    cos_ = Cast(Cos(angles), run.precision.working);
    sin_ = Cast(Sin(angles), run.precision.working);
  }

  // Of x[batch, tokens, heads, head].
  Tensor operator()(const Tensor& x) const {
    const int64_t head = x.shape()[3];
    const Tensor turned = Concatenate({-Slice(x, 3, head / 2, head), Slice(x, 3, 0, head / 2)}, 3);
    return x * cos_ + turned * sin_;
  }

 private:
  Tensor cos_;
  Tensor sin_;
};

class LlamaBlock final : public nn::Layer {
 public:
  LlamaBlock(const BenchRun& run, DType dtype, const LlamaSizes& sizes, const Span& span,
             Rotation rotation)
      : head_(sizes.head), span_(span), rotate_(std::move(rotation)) {
    const int64_t key_width = sizes.width / kKeyHeadsShare;
    const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
      return &AddPart(name, std::make_unique<nn::Linear>(run.device, inputs, outputs,
                                                         nn::LayerOptions{dtype, false}));
    };
    const auto norm = [&](const char* name) {
      return &AddPart(name, std::make_unique<nn::RmsNorm>(run.device, sizes.width, dtype));
    };
    attention_norm_ = norm("attention_norm");
    query_ = linear("query", sizes.width, sizes.width);
    key_ = linear("key", sizes.width, key_width);
    value_ = linear("value", sizes.width, key_width);
    out_ = linear("out", sizes.width, sizes.width);
    dense_norm_ = norm("dense_norm");
    gate_ = linear("gate", sizes.width, sizes.inner);
    up_ = linear("up", sizes.width, sizes.inner);
    down_ = linear("down", sizes.inner, sizes.width);
    if (span.first == 0) return;
    const Shape cached{span.batch, key_width / head_, span.first + span.count, head_};
    for (Tensor* cache : {&keys_, &values_}) *cache = FillNormal(Tensor(run.device, cached, dtype));
  }

  Tensor Forward(const Tensor& x) override {
    const Tensor middle = x + Attend(attention_norm_->Forward(x));
    const Tensor normed = dense_norm_->Forward(middle);
    return middle + down_->Forward(Silu(gate_->Forward(normed)) * up_->Forward(normed));
  }

 private:
  Tensor Attend(const Tensor& x) const {
    const auto heads = [&](nn::Layer* projection) {
      return Reshape(projection->Forward(x), {span_.batch, span_.count, -1, head_});
    };
    const auto after = [&](const Tensor& cache, const Tensor& latest) {
      if (span_.first == 0) return Transpose(latest, 1, 2);
      Copy(Slice(cache, 2, span_.first, span_.first + span_.count), Transpose(latest, 1, 2));
      return cache;
    };
    const Tensor q = Transpose(rotate_(heads(query_)), 1, 2);
    const Tensor k = after(keys_, rotate_(heads(key_)));
    const Tensor v = after(values_, heads(value_));
    const Tensor y = Attention(q, k, v, {.causal = true, .first_position = span_.first});
    return out_->Forward(Reshape(Transpose(y, 1, 2), x.shape()));
  }

  int64_t head_;
  Span span_;
  Rotation rotate_;
  nn::Layer* attention_norm_;
  nn::Layer* query_;
  nn::Layer* key_;
  nn::Layer* value_;
  nn::Layer* out_;
  nn::Layer* dense_norm_;
  nn::Layer* gate_;
  nn::Layer* up_;
  nn::Layer* down_;
  Tensor keys_;
  Tensor values_;
};

void AddLlama(const BenchRun& run, DType dtype, const LlamaSizes& sizes, const Span& span,
              nn::Sequential& model) {
  const Rotation rotation(run, sizes.head, span);
  Builder builder(run, model);
  builder.Add<nn::Embedding>(run.device, kWords, sizes.width, nn::EmbeddingOptions{dtype, 0.02});
  for (int64_t i = 0; i < sizes.layers; ++i)
    builder.Add<LlamaBlock>(run, dtype, sizes, span, rotation);
  builder.Add<nn::RmsNorm>(run.device, sizes.width, dtype)
      .Add<nn::Linear>(run.device, sizes.width, kWords, nn::LayerOptions{dtype, false})
      .Add<nn::Function>([](const Tensor& x) {
        return Reshape(x, {-1, kWords});
      });
}

LlamaSizes SmallSizes(const BenchRun& run) { return {run.is_gpu ? 12 : 2, 1024, 64, 2816}; }

}  // namespace

void BenchLlama(const BenchRun& run) {
  const Span span = run.is_gpu ? Span{4, 0, 2048} : Span{1, 0, 256};
  nn::Sequential model;
  AddLlama(run, run.precision.weights, SmallSizes(run), span, model);
  const Shape tokens{span.batch, span.count};
  BenchModel(run, "train/llama", model,
             {RandomClasses(run, tokens, kWords), RandomClasses(run, {tokens.count()}, kWords)});
}

void BenchDecode(const BenchRun& run) {
  const LlamaSizes sizes = run.is_gpu ? LlamaSizes{16, 2048, 128, 8192} : SmallSizes(run);
  const NoGradScope no_gradients;
  for (const auto& [batch, keys] : {std::pair{1, 256}, {1, 8192}, {16, 1024}}) {
    nn::Sequential model;
    AddLlama(run, run.precision.working, sizes, {batch, keys - 1, 1}, model);
    const Tensor tokens = RandomClasses(run, {batch, 1}, kWords);
    Sequence step(run.device);
    step.Record([&] { Copy(tokens, ArgMax(model.Forward(tokens), Kept(1))); });
    run.Report({.name = fmt::format("decode/{}x{}", batch, keys),
                .median_us = run.MedianMicroseconds([&] { step.RunAsync(); })});
  }
}

}  // namespace cleat::bench
