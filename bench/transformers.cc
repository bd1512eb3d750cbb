// Training steps of transformers with layer norms and learned positions.
#include "cleat/cleat.h"
#include "training.h"

namespace cleat::bench {
namespace {

constexpr int64_t kWidth = 768;
constexpr int64_t kHeads = 12;

// Twelve blocks, and a last norm.
void AddBlocks(const BenchRun& run, nn::Sequential& model, bool causal,
               const std::function<Tensor(const Tensor&)>& activation) {
  const nn::LayerOptions options{run.precision.weights};
  for (int i = 0; i < 12; ++i) {
    auto attending = std::make_unique<nn::Residual>();
    Builder(run, *attending)
        .Add<nn::LayerNorm>(run.device, kWidth, options)
        .Add<nn::SelfAttention>(run.device, kWidth,
                                nn::SelfAttentionOptions{kHeads, kHeads, causal}, options);
    auto dense = std::make_unique<nn::Residual>();
    Builder(run, *dense)
        .Add<nn::LayerNorm>(run.device, kWidth, options)
        .Dense({kWidth, 4 * kWidth})
        .Add<nn::Function>(activation)
        .Dense({4 * kWidth, kWidth});
    model.Add(std::move(attending)).Add(std::move(dense));
  }
  Builder(run, model).Add<nn::LayerNorm>(run.device, kWidth, options);
}

// Makes a token of each pixel, and puts a learned one in front.
class Tokens final : public nn::Layer {
 public:
  explicit Tokens(const BenchRun& run)
      : first_(AddParameter("first", Zeros(run.device, {1, 1, kWidth}, run.precision.weights))) {}

  Tensor Forward(const Tensor& x) override {
    const int64_t batch = x.shape()[0];
    const Tensor pixels = Reshape(Permute(x, {0, 2, 3, 1}), {batch, -1, kWidth});
    return Cast(Concatenate({Expand(first_.working, {batch, 1, kWidth}), pixels}, 1),
                first_.value.dtype());
  }

 private:
  nn::Parameter& first_;
};

}  // namespace

void BenchGpt2(const BenchRun& run) {
  constexpr int64_t kWords = 50304;
  const nn::EmbeddingOptions tables{run.precision.weights, 0.02};
  auto owned = std::make_unique<nn::Embedding>(run.device, kWords, kWidth, tables);
  const nn::Embedding& words = *owned;
  nn::Sequential model;
  Builder builder(run, model.Add(std::move(owned)));
  builder.Add<nn::PositionEmbedding>(run.device, 1024, kWidth, tables);
  AddBlocks(run, model, /*causal=*/true, [](const Tensor& x) { return GeluTanh(x); });
  builder.Add<nn::Function>([&](const Tensor& x) {
    return Reshape(words.Logits(x), {-1, kWords});
  });
  const Shape tokens = run.is_gpu ? Shape{8, 1024} : Shape{1, 256};
  BenchModel(run, "train/gpt2", model,
             {RandomClasses(run, tokens, kWords), RandomClasses(run, {tokens.count()}, kWords)});
}

void BenchVit(const BenchRun& run) {
  constexpr int64_t kPatch = 16;
  const DType weights = run.precision.weights;
  nn::Sequential model;
  Builder builder(run, model);
  builder
      .Add<nn::Conv2d>(run.device, 3, kWidth, kPatch, ConvOptions{kPatch},
                       nn::LayerOptions{weights})
      .Add<Tokens>(run)
      .Add<nn::PositionEmbedding>(run.device, 197, kWidth, nn::EmbeddingOptions{weights, 0.02});
  AddBlocks(run, model, /*causal=*/false, [](const Tensor& x) { return Gelu(x); });
  builder.Add<nn::Function>([](const Tensor& x) { return Slice(x, 1, 0, 1); })
      .Add<nn::Flatten>()
      .Dense({kWidth, 1000});
  BenchModel(run, "train/vit", model, RandomBatch(run, {run.is_gpu ? 64 : 2, 3, 224, 224}, 1000));
}

}  // namespace cleat::bench
