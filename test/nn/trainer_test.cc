#include "cleat/nn/trainer.h"

#include <algorithm>
#include <cmath>

#include "support/devices.h"

namespace cleat::test {
namespace {

// The loss of each step of a small network, with two shapes of batch and a falling rate.
std::vector<double> Losses(const std::shared_ptr<Device>& device, DType working, bool recorded) {
  device->SetRandSeed(3);
  nn::Sequential model;
  model.Add(std::make_unique<nn::Flatten>())
      .Add(std::make_unique<nn::Linear>(device, 12, 16))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::Linear>(device, 16, 4));
  EXPECT_EQ(model.Parameters().at(2)->name, "3.weight");
  nn::Adam adam(model.Parameters(), {.working_dtype = working});
  const auto gradient = [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  };
  nn::Trainer trainer(device, adam, gradient);

  // A gradient from before the recording must not leave its mark on every step.
  if (recorded) gradient({Zeros(device, {1, 4, 3}), Zeros(device, {1}, DType::kI64)});

  std::vector<double> losses;
  for (int step = 0; step < 60; ++step) {
    const Tensor inputs = FillUniform(Tensor(device, {step % 3 == 2 ? 20 : 64, 4, 3}), -1, 1);
    const nn::Batch batch{inputs, ArgMax(Sum(inputs, 2), 1)};
    adam.SetLearningRate(
        nn::Schedule{.peak = 0.05, .decay = nn::Schedule::Decay::kCosine, .steps = 60}.RateAt(
            step));
    if (recorded) {
      trainer.Step(batch);
      losses.push_back(trainer.TakeMeanLoss());
    } else {
      losses.push_back(gradient(batch).Item<double>());
      adam.Step();
      adam.ClearGrad();
    }
  }
  EXPECT_TRUE(std::isnan(trainer.TakeMeanLoss()));
  return losses;
}

using TrainerTest = DeviceTest;

TEST_P(TrainerTest, RecordedStepsEqualEagerOnesAndLearn) {
  for (const DType working : {DType::kF32, DType::kBF16}) {
    const std::vector<double> losses = Losses(device, working, true);
    EXPECT_EQ(losses, Losses(device, working, false));
    EXPECT_GT(losses[0], 1.2);  // Chance is log(4).
    EXPECT_LT(losses[58], 0.4);
  }
}

TEST_P(TrainerTest, FollowsTheCpu) {
  const std::vector<double> losses = Losses(device, DType::kF32, true);
  const std::vector<double> expected = Losses(OpenDevice("cpu { threads: 1 }"), DType::kF32, false);
  for (size_t i = 0; i < losses.size(); ++i) ASSERT_NEAR(losses[i], expected[i], 1e-4) << i;
}

void ExpectAFewLaunchesAndNoAllocation(const std::shared_ptr<Device>& own, DType working) {
  nn::Sequential model;
  model.Add(std::make_unique<nn::Linear>(own, 784, 512))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::Linear>(own, 512, 256))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::Linear>(own, 256, 10));
  nn::Adam adam(model.Parameters(), {.working_dtype = working});
  nn::Trainer trainer(own, adam, [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  });
  const nn::Batch batch =
      trainer.Stage({FillNormal(Tensor(own, {128, 784})), Zeros(own, {128}, DType::kI64)});
  const std::string launches = trainer.Describe(batch);
  EXPECT_LE(std::count(launches.begin(), launches.end(), '\n'), 16) << launches;
  // The running loss rides with the optimizer's scalars.
  EXPECT_EQ(launches.find(" Add: map"), std::string::npos) << launches;

  own->TrimMemory();  // So that any block would have to come from the driver.
  const MemoryStats before = own->memory_stats();
  for (int step = 0; step < 3; ++step) trainer.Step(batch);
  EXPECT_EQ(own->memory_stats().driver_calls, before.driver_calls);
  EXPECT_EQ(own->memory_stats().in_use, before.in_use);
}

// With our own providers, since the libraries take no epilogue.
TEST_P(TrainerTest, AStepOfTheMlpIsAFewLaunchesAndAllocatesNothing) {
  ExpectAFewLaunchesAndNoAllocation(IsCpu() ? device : Reopen("opencl { gemm: PORTABLE }"),
                                    DType::kF32);
  if (device->info().gemm_providers.at(0) != "TENSOR_CORES") return;
  for (const DType working : {DType::kF32, DType::kBF16}) {
    ExpectAFewLaunchesAndNoAllocation(Reopen("opencl { gemm: TENSOR_CORES allow_tf32: true }"),
                                      working);
  }
}

CLEAT_ON_EVERY_DEVICE(TrainerTest);

TEST(Schedule, ACosineFallsFromThePeakToZero) {
  const nn::Schedule cosine{.peak = 2, .decay = nn::Schedule::Decay::kCosine, .steps = 10};
  EXPECT_EQ(cosine.RateAt(0), 2);
  EXPECT_DOUBLE_EQ(cosine.RateAt(5), 1);
  EXPECT_EQ(cosine.RateAt(10), 0);
}

}  // namespace
}  // namespace cleat::test
