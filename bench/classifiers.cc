// Training steps of fully connected and convolutional networks.
#include "training.h"

namespace cleat::bench {
namespace {

// `fill` adds the block's own layers.
void AddResidual(const BenchRun& run, nn::Sequential& model, int64_t inputs, int64_t outputs,
                 int64_t stride, const std::function<void(Builder)>& fill) {
  auto block = std::make_unique<nn::Residual>();
  fill(Builder(run, *block));
  if (inputs != outputs) {
    auto shortcut = std::make_unique<nn::Sequential>();
    Builder(run, *shortcut).ConvNorm(inputs, outputs, 1, stride);
    block->SetShortcut(std::move(shortcut));
  }
  Builder(run, model.Add(std::move(block))).Add<nn::Relu>();
}

void AddResnetStem(const BenchRun& run, nn::Sequential& model) {
  Builder(run, model)
      .ConvNorm(3, 64, 7, 2)
      .Add<nn::Relu>()
      .Add<nn::MaxPool2d>(3, PoolOptions{2, 1});
}

// Ends a model that has so many channels with a classifier, and times it on images of 224 by 224.
void BenchOnImages(const BenchRun& run, const char* name, nn::Sequential& model, int64_t channels) {
  Builder(run, model).Add<nn::GlobalAveragePool>().Add<nn::Flatten>().Dense({channels, 1000});
  BenchModel(run, name, model, RandomBatch(run, {run.is_gpu ? 64 : 8, 3, 224, 224}, 1000));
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
    builder.Conv(inputs, outputs, 5, 1).Add<nn::Relu>().Add<nn::MaxPool2d>(2);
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
  AddResnetStem(run, model);
  int64_t inputs = 64;
  for (const int64_t outputs : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const int64_t stride = outputs / inputs;
    AddResidual(run, model, inputs, outputs, stride, [&](Builder block) {
      block.ConvNorm(inputs, outputs, 3, stride).Add<nn::Relu>().ConvNorm(outputs, outputs, 3, 1);
    });
    inputs = outputs;
  }
  BenchOnImages(run, "train/resnet18", model, inputs);
}

void BenchResnet50(const BenchRun& run) {
  nn::Sequential model;
  AddResnetStem(run, model);
  int64_t inputs = 64;
  for (const auto& stage : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    const int64_t width = stage.first;
    for (int i = 0; i < stage.second; ++i) {
      const int64_t stride = i == 0 && width > 64 ? 2 : 1;
      AddResidual(run, model, inputs, 4 * width, stride, [&](Builder block) {
        block.ConvNorm(inputs, width, 1, 1).Add<nn::Relu>();
        block.ConvNorm(width, width, 3, stride).Add<nn::Relu>().ConvNorm(width, 4 * width, 1, 1);
      });
      inputs = 4 * width;
    }
  }
  BenchOnImages(run, "train/resnet50", model, inputs);
}

void BenchMobilenet(const BenchRun& run) {
  nn::Sequential model;
  Builder builder(run, model);
  int64_t inputs = 32;
  builder.ConvNorm(3, inputs, 3, 2).Add<nn::Relu>();
  for (const int64_t outputs : {64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024}) {
    const int64_t stride = outputs > inputs && outputs > 64 ? 2 : 1;
    builder.ConvNorm(inputs, inputs, 3, stride, /*groups=*/inputs).Add<nn::Relu>();
    builder.ConvNorm(inputs, outputs, 1, 1).Add<nn::Relu>();
    inputs = outputs;
  }
  BenchOnImages(run, "train/mobilenet", model, inputs);
}

}  // namespace cleat::bench
