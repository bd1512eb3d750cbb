// A step is forward, cross-entropy, backward and Adam, on a random batch that is already on the
// device, through the same layers and trainer that `cleat train` uses.
#include "cleat/nn/trainer.h"
#include "harness.h"

namespace cleat::bench {
namespace {

// Appends layers for a run's device and precision.
class Builder {
 public:
  Builder(const BenchRun& run, nn::Sequential& layers) : run_(run), layers_(layers) {}

  template <typename Layer, typename... Arguments>
  Builder& Add(const Arguments&... arguments) {
    layers_.Add(std::make_unique<Layer>(arguments...));
    return *this;
  }

  Builder& Dense(const std::vector<int64_t>& widths) {
    for (size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) Add<nn::Relu>();
      Add<nn::Linear>(run_.device, widths[i - 1], widths[i],
                      nn::LayerOptions{run_.precision.weights});
    }
    return *this;
  }

  Builder& Conv(int64_t inputs, int64_t outputs, int64_t size, int64_t stride, bool has_bias) {
    return Add<nn::Conv2d>(run_.device, inputs, outputs, size, ConvOptions{stride, size / 2},
                           nn::LayerOptions{run_.precision.weights, has_bias});
  }

  Builder& ConvNorm(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
    return Conv(inputs, outputs, size, stride, /*has_bias=*/false)
        .Add<nn::BatchNorm>(run_.device, outputs, run_.precision.weights);
  }

  Builder& Residual(int64_t inputs, int64_t outputs, int64_t stride) {
    auto block = std::make_unique<nn::Residual>();
    Builder(run_, *block)
        .ConvNorm(inputs, outputs, 3, stride)
        .Add<nn::Relu>()
        .ConvNorm(outputs, outputs, 3, 1);
    if (stride > 1) {
      auto shortcut = std::make_unique<nn::Sequential>();
      Builder(run_, *shortcut).ConvNorm(inputs, outputs, 1, stride);
      block->SetShortcut(std::move(shortcut));
    }
    layers_.Add(std::move(block));
    return Add<nn::Relu>();
  }

  Builder& Decoder(int64_t width, int64_t heads) {
    const nn::LayerOptions options{run_.precision.weights};
    auto attending = std::make_unique<nn::Residual>();
    Builder(run_, *attending)
        .Add<nn::LayerNorm>(run_.device, width, options)
        .Add<nn::SelfAttention>(run_.device, width, nn::SelfAttentionOptions{heads, heads, true},
                                options);
    auto dense = std::make_unique<nn::Residual>();
    Builder(run_, *dense)
        .Add<nn::LayerNorm>(run_.device, width, options)
        .Dense({width, 4 * width})
        .Add<nn::Function>([](const Tensor& x) { return GeluTanh(x); })
        .Dense({4 * width, width});
    layers_.Add(std::move(attending)).Add(std::move(dense));
    return *this;
  }

 private:
  const BenchRun& run_;
  nn::Sequential& layers_;
};

Tensor RandomClasses(const BenchRun& run, const Shape& shape, int64_t classes) {
  return Cast(FillUniform(Tensor(run.device, shape), 0, static_cast<double>(classes)), DType::kI64);
}

nn::Batch RandomBatch(const BenchRun& run, const Shape& inputs, int64_t classes) {
  return {FillNormal(Tensor(run.device, inputs, run.precision.weights)),
          RandomClasses(run, {inputs[0]}, classes)};
}

void BenchModel(const BenchRun& run, const char* name, nn::Layer& model, const nn::Batch& given) {
  const std::shared_ptr<Device>& device = run.device;
  nn::Adam adam(model.Parameters(),
                {.learning_rate = 1e-4, .working_dtype = run.precision.working});
  nn::Trainer trainer(device, adam, [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  });
  const nn::Batch batch = trainer.Stage(given);
  const double median_us = run.MedianMicroseconds([&] { trainer.Step(batch); });
  int64_t parameters = 0;
  for (const nn::Parameter* parameter : model.Parameters()) parameters += parameter->value.count();
  run.Report({.name = name,
              .median_us = median_us,
              .peak_bytes = device->memory_stats().peak,
              .parameters = parameters});
}

}  // namespace

void BenchMlp(const BenchRun& run) {
  nn::Sequential model;
  Builder(run, model).Dense({784, 512, 256, 10});
  BenchModel(run, "train/mlp", model, RandomBatch(run, {128, 784}, 10));
}

void BenchCnn(const BenchRun& run) {
  nn::Sequential model;
  Builder builder(run, model);
  for (const auto& [inputs, outputs] : {std::pair{1, 32}, {32, 64}}) {
    builder.Conv(inputs, outputs, 5, 1, /*has_bias=*/true).Add<nn::Relu>().Add<nn::MaxPool2d>(2);
  }
  builder.Add<nn::Flatten>().Dense({3136, 1024, 10});
  BenchModel(run, "train/cnn", model, RandomBatch(run, {128, 1, 28, 28}, 10));
}

void BenchWide(const BenchRun& run) {
  nn::Sequential model;
  Builder(run, model).Dense({4096, 4096, 4096, 4096, 1024});
  BenchModel(run, "train/wide", model, RandomBatch(run, {run.is_gpu ? 4096 : 256, 4096}, 1024));
}

void BenchResnet18(const BenchRun& run) {
  nn::Sequential model;
  Builder builder(run, model);
  builder.ConvNorm(3, 64, 7, 2).Add<nn::Relu>().Add<nn::MaxPool2d>(3, PoolOptions{2, 1});
  builder.Residual(64, 64, 1).Residual(64, 64, 1);
  for (const int64_t width : {128, 256, 512})
    builder.Residual(width / 2, width, 2).Residual(width, width, 1);
  builder.Add<nn::GlobalAveragePool>().Add<nn::Flatten>().Dense({512, 1000});
  BenchModel(run, "train/resnet18", model,
             RandomBatch(run, {run.is_gpu ? 64 : 8, 3, 224, 224}, 1000));
}

void BenchGpt2(const BenchRun& run) {
  constexpr int64_t kWords = 50304;
  constexpr int64_t kWidth = 768;
  const nn::EmbeddingOptions tables{run.precision.weights, 0.02};
  auto owned = std::make_unique<nn::Embedding>(run.device, kWords, kWidth, tables);
  const nn::Embedding& words = *owned;
  nn::Sequential model;
  Builder builder(run, model.Add(std::move(owned)));
  builder.Add<nn::PositionEmbedding>(run.device, 1024, kWidth, tables);
  for (int i = 0; i < 12; ++i) builder.Decoder(kWidth, 12);
  builder.Add<nn::LayerNorm>(run.device, kWidth, nn::LayerOptions{run.precision.weights})
      .Add<nn::Function>([&](const Tensor& x) {
        return Reshape(words.Logits(x), {-1, kWords});
      });
  const Shape tokens = run.is_gpu ? Shape{8, 1024} : Shape{1, 256};
  BenchModel(run, "train/gpt2", model,
             {RandomClasses(run, tokens, kWords), RandomClasses(run, {tokens.count()}, kWords)});
}

}  // namespace cleat::bench
