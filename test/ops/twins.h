// The example trainer's networks beside the same ones of cleat::nn, with the same first weights and
// one batch. The test compares their losses, and cleat-bench-own-trainer their speed.
#pragma once

#include "cleat/cleat.h"
#include "cleat/nn/optimizer.h"
#include "own_trainer/step.h"

namespace cleat::test {

class Decoder final : public nn::Layer {
 public:
  Decoder(const std::shared_ptr<Device>& device, const own::TransformerSize& size) {
    const int64_t width = size.width;
    auto table = std::make_unique<nn::Embedding>(device, size.vocabulary, width);
    table_ = table.get();
    auto body = std::make_unique<nn::Sequential>();
    body->Add(std::move(table))
        .Add(std::make_unique<nn::PositionEmbedding>(device, size.length, width));
    for (int64_t i = 0; i < size.blocks; ++i) {
      auto attention = std::make_unique<nn::Residual>();
      attention->Add(std::make_unique<nn::LayerNorm>(device, width))
          .Add(std::make_unique<nn::SelfAttention>(
              device, width, nn::SelfAttentionOptions{.heads = size.heads, .causal = true}));
      auto mlp = std::make_unique<nn::Residual>();
      mlp->Add(std::make_unique<nn::LayerNorm>(device, width))
          .Add(std::make_unique<nn::Linear>(device, width, 4 * width))
          .Add(std::make_unique<nn::Function>([](const Tensor& x) { return Gelu(x); }))
          .Add(std::make_unique<nn::Linear>(device, 4 * width, width));
      body->Add(std::move(attention)).Add(std::move(mlp));
    }
    body->Add(std::make_unique<nn::LayerNorm>(device, width));
    body_ = &AddPart("body", std::move(body));
  }

  Tensor Forward(const Tensor& x) override {
    return Reshape(table_->Logits(body_->Forward(x)), {x.count(), -1});
  }

 private:
  nn::Embedding* table_;
  nn::Layer* body_;
};

inline std::unique_ptr<nn::Layer> ConvLayers(const std::shared_ptr<Device>& device,
                                             const own::ConvNetSize& size) {
  const auto [side, channels, classes] = size;
  const ConvOptions window{.padding = 1};
  auto layers = std::make_unique<nn::Sequential>();
  layers
      ->Add(std::make_unique<nn::Conv2d>(device, 1, channels, 3, window,
                                         nn::LayerOptions{.has_bias = false}))
      .Add(std::make_unique<nn::BatchNorm>(device, channels))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::MaxPool2d>(2))
      .Add(std::make_unique<nn::Conv2d>(device, channels, 2 * channels, 3, window))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::MaxPool2d>(2))
      .Add(std::make_unique<nn::Flatten>())
      .Add(std::make_unique<nn::Linear>(device, 2 * channels * (side / 4) * (side / 4), classes));
  return layers;
}

class Twins {
 public:
  Twins(const std::shared_ptr<Device>& device, const own::ConvNetSize& size, int64_t batch)
      : Twins(ConvLayers(device, size),
              FillNormal(Tensor(device, {batch, 1, size.side, size.side})),
              Below(device, size.classes, {batch}),
              [&](own::Arena& arena) { return own::ConvNet(arena, size); }) {}

  Twins(const std::shared_ptr<Device>& device, const own::TransformerSize& size, int64_t batch)
      : Twins(std::make_unique<Decoder>(device, size),
              Below(device, size.vocabulary, {batch, size.length}),
              Below(device, size.vocabulary, {batch * size.length}),
              [&](own::Arena& arena) { return own::Transformer(arena, size); }) {}

  // Each leaves its loss in `loss`.
  void OwnStep() {
    own::Step(*loss.device(), network_, arena_, {ArrayOf(inputs_), ArrayOf(labels), ArrayOf(loss)},
              kRate);
  }

  void NnStep() {
    adam_->ClearGrad();
    const Tensor found = CrossEntropy(layers_->Forward(inputs_), labels);
    found.Backward();
    adam_->Step();
    Copy(loss, found.Detach());
  }

  const Tensor labels;
  const Tensor loss;

 private:
  static constexpr double kRate = 0.003;

  Twins(std::unique_ptr<nn::Layer> layers, const Tensor& inputs, Tensor its_labels,
        const std::function<own::Network(own::Arena&)>& make)
      : labels(std::move(its_labels)),
        loss(inputs.device(), {}),
        inputs_(inputs),
        layers_(std::move(layers)),
        arena_(*inputs.device(), RoomFor(*layers_)),
        network_(make(arena_)) {
    const std::vector<nn::Parameter*> parameters = layers_->Parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      ops::Copy(inputs.device(), parameters[i]->value.view(),
                arena_.parameters().at(i)->value.view);
    }
    adam_.emplace(parameters, nn::AdamOptions{.learning_rate = kRate});
  }

  static int64_t RoomFor(nn::Layer& layers) {
    int64_t count = 0;
    for (const nn::Parameter* each : layers.Parameters())
      count += (each->value.count() + 63) / 64 * 64;
    return count;
  }

  static Tensor Below(const std::shared_ptr<Device>& device, int64_t limit, const Shape& shape) {
    return Cast(FillUniform(Tensor(device, shape), 0, static_cast<double>(limit)), DType::kI64);
  }

  static own::Array ArrayOf(const Tensor& x) { return {SharedBlock(x.block()), x.view()}; }

  Tensor inputs_;
  std::unique_ptr<nn::Layer> layers_;
  own::Arena arena_;
  own::Network network_;
  std::optional<nn::Adam> adam_;
};

}  // namespace cleat::test
