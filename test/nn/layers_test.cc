#include "cleat/nn/layers.h"

#include <fstream>

#include "cleat/nn/checkpoint.h"
#include "cleat/nn/trainer.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

using State = std::map<std::string, Tensor>;

std::unique_ptr<nn::Sequential> SmallResNet(const std::shared_ptr<Device>& device) {
  auto block = std::make_unique<nn::Residual>();
  block->Add(std::make_unique<nn::Conv2d>(device, 2, 4, 3, ConvOptions{.padding = 1}), "conv1")
      .Add(std::make_unique<nn::BatchNorm>(device, 4), "bn1");
  block->SetShortcut(std::make_unique<nn::Conv2d>(device, 2, 4, 1, ConvOptions{},
                                                  nn::LayerOptions{.has_bias = false}));
  auto model = std::make_unique<nn::Sequential>();
  model->Add(std::move(block))
      .Add(std::make_unique<nn::GlobalAveragePool>())
      .Add(std::make_unique<nn::Flatten>())
      .Add(std::make_unique<nn::Dropout>())
      .Add(std::make_unique<nn::Linear>(device, 4, 3), "fc");
  return model;
}

std::map<std::string, std::vector<double>> ValuesOf(const State& state) {
  std::map<std::string, std::vector<double>> values;
  for (const auto& [name, tensor] : state) values[name] = tensor.ToVector<double>();
  return values;
}

class LayersTest : public testing::Test {
 protected:
  nn::Trainer::Gradient GradientOf(nn::Layer& layers) const {
    return [&layers](const nn::Batch& part) {
      Tensor loss = CrossEntropy(layers.Forward(part.inputs), part.labels);
      loss.Backward();
      return loss;
    };
  }

  const std::shared_ptr<Device> device = OpenDevice("cpu");
  const std::unique_ptr<nn::Sequential> model = SmallResNet(device);
  const nn::Batch batch{FillNormal(Tensor(device, {7, 2, 5, 5})),
                        Tensor::FromVector<int>(device, {0, 1, 2, 0, 1, 2, 0}, {7})};
  const TempFolder folder;
  const std::filesystem::path path = folder.path / "checkpoint";
};

TEST_F(LayersTest, TheStateHasPyTorchsNamesAndShapes) {
  std::string listed;
  for (const auto& [name, tensor] : model->State()) listed += name + ToString(tensor.shape()) + " ";
  EXPECT_EQ(listed,
            "0.bn1.bias[4] 0.bn1.num_batches_tracked[] 0.bn1.running_mean[4] 0.bn1.running_var[4] "
            "0.bn1.weight[4] 0.conv1.bias[4] 0.conv1.weight[4, 2, 3, 3] "
            "0.downsample.weight[4, 2, 1, 1] fc.bias[3] fc.weight[3, 4] ");
  EXPECT_ERROR(InvalidArgument, model->Add(std::make_unique<nn::Relu>(), "fc"), "\"fc\" is taken");
  EXPECT_ERROR(InvalidArgument, model->Add(std::make_unique<nn::Relu>(), "a.b"), "a dot");
}

TEST_F(LayersTest, LoadingAStateReachesTheWorkingCopiesOrChangesNothing) {
  const nn::Adam adam(model->Parameters(), {.working_dtype = DType::kBF16});
  const auto before = ValuesOf(model->State());
  State other = SmallResNet(device)->State();
  const Tensor bias = std::exchange(other["fc.bias"], Zeros(device, {4}));
  EXPECT_ERROR(InvalidArgument, model->LoadState(other),
               "\"fc.bias\" must have shape [3], got [4]");
  other.erase("fc.bias");
  EXPECT_ERROR(InvalidArgument, model->LoadState(other), "lack \"fc.bias\"");
  EXPECT_EQ(ValuesOf(model->State()), before);

  other["fc.bias"] = bias;
  model->LoadState(other);
  EXPECT_EQ(ValuesOf(model->State()), ValuesOf(other));
  const nn::Parameter& weight = *model->Parameters()[0];
  EXPECT_EQ(weight.working.strides()[1], 1) << "a convolution's weights stay channels-last";
  EXPECT_EQ(weight.working.ToVector<float>(),
            Cast(other[weight.name], DType::kBF16).ToVector<float>());
}

TEST_F(LayersTest, FrozenParametersStayAndEvaluationChangesNothing) {
  nn::Sgd sgd(model->Parameters(), {.learning_rate = 1, .weight_decay = 0.1});
  const auto before = ValuesOf(model->State());
  model->SetTraining(false);
  EXPECT_EQ(model->Forward(batch.inputs).ToVector<float>(),
            model->Forward(batch.inputs).ToVector<float>());
  EXPECT_EQ(ValuesOf(model->State()), before);

  model->SetTraining(true);
  model->SetFrozen(true);
  model->Parameters().back()->working.RequireGrad();
  nn::Trainer(device, sgd, GradientOf(*model)).Step(batch);
  for (const auto& [name, values] : ValuesOf(model->State())) {
    const bool moves =
        name == "fc.bias" || name.starts_with("0.bn1.r") || name.starts_with("0.bn1.n");
    EXPECT_EQ(values != before.at(name), moves) << name;
  }
}

TEST_F(LayersTest, RecordedStepsDoNotIgnoreALaterModeOrFreezing) {
  Sequence forward(device);
  Sequence test(device);
  forward.Record([&] { model->Forward(batch.inputs); });
  test.Record([&] { model->SetTraining(false), model->Forward(batch.inputs); });
  EXPECT_ERROR(InvalidArgument, forward.Run(), "SetTraining");
  model->SetTraining(true);
  EXPECT_FALSE(forward.IsStale() || test.IsStale());

  nn::Sgd sgd(model->Parameters(), {.learning_rate = 1, .weight_decay = 0.1});
  nn::Trainer trainer(device, sgd, GradientOf(*model));
  trainer.Step(batch);
  const auto before = ValuesOf(model->State());
  model->SetTraining(false);
  model->SetFrozen(true);
  model->Parameters().back()->working.RequireGrad();
  trainer.Step(batch);
  for (const auto& [name, values] : ValuesOf(model->State())) {
    EXPECT_EQ(values != before.at(name), name == "fc.bias") << name;
  }
}

TEST_F(LayersTest, PartsOfABatchAddUpToItsGradientWhichIsThenClipped) {
  model->SetTraining(false);
  const auto step = [&](const nn::TrainerOptions& options) {
    const auto copy = SmallResNet(device);
    copy->LoadState(model->State());
    copy->SetTraining(false);
    nn::Sgd sgd(copy->Parameters());
    nn::Trainer trainer(device, sgd, GradientOf(*copy), options);
    trainer.Step(batch);
    std::vector<Tensor> gradients = sgd.Gradients();
    for (Tensor& gradient : gradients) gradient = Reshape(gradient, {-1});
    return std::pair(Concatenate(gradients), trainer.TakeMeanLoss());
  };
  const auto [whole, loss] = step({});
  const auto [summed, summed_loss] = step({.part_size = 3});
  EXPECT_NEAR(summed_loss, loss, 1e-6);
  EXPECT_LT(Norm(summed - whole).Item<double>(), 1e-6);
  EXPECT_LT(Norm(step({3, 1e-3}).first - whole * 1e-3 / Norm(whole)).Item<double>(), 1e-8);
}

TEST_F(LayersTest, TheFirstStepThatDivergesIsKnown) {
  nn::Sgd sgd(model->Parameters());
  nn::Trainer trainer(device, sgd, GradientOf(*model));
  for (int step = 1; step <= 5; ++step) {
    EXPECT_EQ(trainer.FindDivergence().has_value(), step > 3);
    trainer.Step({step == 3 ? batch.inputs * NAN : batch.inputs, batch.labels});
  }
  EXPECT_EQ(trainer.FindDivergence(), 3);
  EXPECT_ERROR(Error, nn::SaveCheckpoint(path, *model, sgd, {5}), "not finite after step 5");
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(ScheduleTest, WarmsUpAndThenDecays) {
  using enum nn::Schedule::Decay;
  const nn::Schedule cosine{.peak = 8, .warmup_steps = 4, .decay = kCosine, .steps = 14};
  const nn::Schedule steps{.peak = 8, .decay = kStep, .period = 4, .factor = 0.5};
  for (const auto& [step, by_cosine, by_steps] :
       {std::tuple{0, 2, 8}, {3, 8, 8}, {4, 8, 4}, {9, 4, 2}, {14, 0, 1}}) {
    EXPECT_DOUBLE_EQ(cosine.RateAt(step), by_cosine);
    EXPECT_DOUBLE_EQ(steps.RateAt(step), by_steps);
  }
}

TEST_F(LayersTest, ACheckpointResumesToTheBit) {
  nn::Adam adam(model->Parameters());
  nn::Trainer trainer(device, adam, GradientOf(*model));
  trainer.Step(batch);
  nn::SaveCheckpoint(path, *model, adam, {1, 2, 3}, {{{"own", batch.labels}}, {{"note", "é"}}});
  trainer.Step(batch);

  const std::shared_ptr<Device> other = OpenDevice("cpu {} seed: 99");
  const auto copy = SmallResNet(other);
  const nn::Checkpoint checkpoint(other, path);
  nn::Sgd sgd(copy->Parameters());
  EXPECT_ERROR(InvalidArgument, checkpoint.Restore(*copy, sgd), "another kind of optimizer");
  nn::Linear linear(other, 1, 1);
  EXPECT_ERROR(InvalidArgument, checkpoint.Restore(linear, sgd), "other layers", "\"weight\"");
  nn::Adam resumed(copy->Parameters());
  checkpoint.Restore(*copy, resumed);
  nn::Trainer(other, resumed, GradientOf(*copy)).Step(batch);
  EXPECT_EQ(ValuesOf(copy->State()), ValuesOf(model->State()));
  EXPECT_EQ(ValuesOf(resumed.State()), ValuesOf(adam.State()));
  EXPECT_EQ(checkpoint.position().batch, 3);
  EXPECT_EQ(checkpoint.extras().metadata.at("note"), "é");
  EXPECT_EQ(checkpoint.extras().tensors.at("own").count(), 7);
}

TEST_F(LayersTest, NoFlippedBitOfACheckpointGoesUnnoticed) {
  nn::Linear linear(device, 2, 2);
  nn::Adam adam(linear.Parameters());
  nn::SaveCheckpoint(path, linear, adam, {});
  const std::string whole(std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {});
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    const std::string name = folder.Write("damaged", damaged);
    EXPECT_ERROR(InvalidArgument, nn::Checkpoint(device, name).Restore(linear, adam), name) << at;
  }
  Safetensors later = LoadSafetensors(device, path);
  later.metadata["cleat_checkpoint"] = "2";
  SaveSafetensors(path, later);
  EXPECT_ERROR(InvalidArgument, nn::Checkpoint(device, path), "up to version 1, got 2");
}

TEST_F(LayersTest, ADecoderHasPytorchsNamesAndKeepsItsResidualSumsWide) {
  auto owned = std::make_unique<nn::Embedding>(device, 10, 8);
  const nn::Embedding& words = *owned;
  auto block = std::make_unique<nn::Residual>();
  block->Add(std::make_unique<nn::RmsNorm>(device, 8), "norm")
      .Add(std::make_unique<nn::SelfAttention>(device, 8, nn::SelfAttentionOptions{4, 2}), "self");
  nn::Sequential decoder;
  decoder.Add(std::move(owned)).Add(std::make_unique<nn::PositionEmbedding>(device, 5, 8));
  decoder.Add(std::move(block));
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : decoder.State()) shapes[name] = tensor.shape();
  EXPECT_EQ(shapes, (std::map<std::string, Shape>{{"0.weight", {10, 8}},
                                                  {"1.weight", {5, 8}},
                                                  {"2.norm.weight", {8}},
                                                  {"2.self.in_proj_bias", {16}},
                                                  {"2.self.in_proj_weight", {16, 8}},
                                                  {"2.self.out_proj.bias", {8}},
                                                  {"2.self.out_proj.weight", {8, 8}}}));

  const nn::Adam adam(decoder.Parameters(), {.working_dtype = DType::kBF16});
  const Tensor features = decoder.Forward(Zeros(device, {2, 3}, DType::kU8));
  EXPECT_EQ(features.dtype(), DType::kF32);
  EXPECT_EQ(words.Logits(features).shape(), (Shape{2, 3, 10}));
  EXPECT_ERROR(InvalidArgument, decoder.Forward(Zeros(device, {2, 6}, DType::kI32)), "at most 5");
  EXPECT_ERROR(InvalidArgument, decoder.Forward(Zeros(device, {2, 3})), "needs integers");
  const Tensor negative = Fill(Tensor(device, {1, 1}, DType::kI32), -1);
  EXPECT_ERROR(OutOfRange, decoder.Forward(negative).ToVector<float>(), "in [0, 10), got -1");
}

}  // namespace
}  // namespace cleat::test
