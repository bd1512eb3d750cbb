// A trainer with its own tensors and tape, on cleat::ops alone. It teaches a convolutional net to
// tell which quarter of an image is bright, and a transformer to count, each eagerly and recorded.
#include <cleat/platform.h>
#include <cleat/sequence.h>

#include <cstdio>
#include <random>

#include "step.h"

namespace own {
namespace {

constexpr int64_t kBatch = 16;
constexpr ConvNetSize kConvNet{.side = 8, .channels = 8, .classes = 4};
constexpr TransformerSize kTransformer{
    .vocabulary = 16, .length = 8, .width = 32, .heads = 2, .blocks = 1};

void DrawImages(cleat::Device& device, std::mt19937& random, const Batch& batch) {
  constexpr int64_t kSide = kConvNet.side;
  std::vector<float> pixels;
  std::vector<int64_t> labels(kBatch);
  for (int64_t& label : labels) {
    label = random() % kConvNet.classes;
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      const int64_t quarter = i / kSide / (kSide / 2) * 2 + i % kSide / (kSide / 2);
      pixels.push_back(static_cast<float>(random() % 100) / 100 + (quarter == label ? 1.0F : 0.0F));
    }
  }
  ops::Upload(device, batch.inputs.view, pixels.data(), DType::kF32);
  ops::Upload(device, batch.labels.view, labels.data(), DType::kI64);
}

void DrawCounts(cleat::Device& device, std::mt19937& random, const Batch& batch) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  for (int64_t sample = 0; sample < kBatch; ++sample) {
    const int64_t first = random() % kTransformer.vocabulary;
    for (int64_t i = 0; i < kTransformer.length; ++i) {
      tokens.push_back((first + i) % kTransformer.vocabulary);
      labels.push_back((first + i + 1) % kTransformer.vocabulary);
    }
  }
  ops::Upload(device, batch.inputs.view, tokens.data(), DType::kI64);
  ops::Upload(device, batch.labels.view, labels.data(), DType::kI64);
}

// Returns the last loss.
float Train(const std::shared_ptr<cleat::Device>& device, bool is_transformer, bool records) {
  device->SetRandSeed(1);
  Arena arena(*device, 1 << 15);
  const Network network =
      is_transformer ? Transformer(arena, kTransformer) : ConvNet(arena, kConvNet);
  const Batch batch{
      .inputs = is_transformer ? Array::New(*device, {kBatch, kTransformer.length}, DType::kI64)
                               : Array::New(*device, {kBatch, 1, kConvNet.side, kConvNet.side}),
      .labels = Array::New(*device, {is_transformer ? kBatch * kTransformer.length : kBatch},
                           DType::kI64),
      .loss = Array::New(*device, {})};

  const auto step = [&] { Step(*device, network, arena, batch, /*learning_rate=*/0.01); };
  cleat::Sequence recorded(device);
  if (records) recorded.Record(step);
  std::mt19937 random(1);
  for (int i = 0; i < 100; ++i) {
    (is_transformer ? DrawCounts : DrawImages)(*device, random, batch);
    if (records) {
      recorded.RunAsync();
    } else {
      step();
    }
  }
  float loss = 0;
  ops::Download(device, &loss, DType::kF32, batch.loss.view);
  return loss;
}

}  // namespace
}  // namespace own

int main() {
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice();
  for (const bool is_transformer : {false, true}) {
    const float eager = own::Train(device, is_transformer, /*records=*/false);
    const float recorded = own::Train(device, is_transformer, /*records=*/true);
    std::printf("%s loss %.1f, recorded %.1f. ", is_transformer ? "Transformer" : "ConvNet", eager,
                recorded);
  }
  std::printf("\n");
}
// Prints: ConvNet loss 0.0, recorded 0.0. Transformer loss 0.0, recorded 0.0.
