// What an optimizer leaves alone: the memory of parameters, gradients that a user holds, and
// everything in a step that met a label or index out of range.
#include <algorithm>
#include <cmath>
#include <deque>

#include "cleat/nn/trainer.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

using Floats = std::vector<float>;

class ParametersTest : public DeviceTest {
 protected:
  Tensor Of(const Floats& values) const {
    return Tensor::FromVector(device, values, {std::ssize(values)});
  }

  std::vector<nn::Parameter*> Over(const std::vector<Tensor>& tensors) {
    std::vector<nn::Parameter*> pointers;
    for (const Tensor& x : tensors) {
      parameters.push_back({std::to_string(parameters.size()), x.RequireGrad(), x});
      pointers.push_back(&parameters.back());
    }
    return pointers;
  }

  std::deque<nn::Parameter> parameters;
};

TEST_P(ParametersTest, StayWhereTheyAreInAnyLayout) {
  const Tensor arena = Reshape(Of({1, 2, 3, 4, 5, 6, 7, 8}), {2, 4});
  const Tensor column = Slice(arena, 1, 0, 1);
  const Tensor turned = Transpose(Slice(arena, 1, 2, 4));
  nn::Sgd sgd(Over({column, turned}), {.learning_rate = 1, .momentum = 0.5});
  for (int step = 0; step < 2; ++step) {
    sgd.ClearGrad();
    (Sum(column) + Sum(turned * Of({0, 2}))).Backward();
    sgd.Step();
  }
  EXPECT_EQ(arena.ToVector<float>(), (Floats{-1.5, 2, 3, 4, 2.5, 6, 2, 3}));
}

TEST_P(ParametersTest, TiesHold) {
  const Tensor leaf = Of({10, 20});
  const Tensor same_memory = leaf.Detach();
  nn::Sgd sgd(Over({leaf, leaf, same_memory}), {.learning_rate = 1});
  (Sum(leaf) + Sum(leaf) + 4 * Sum(same_memory)).Backward();
  EXPECT_EQ(sgd.Gradients().size(), 2U);
  sgd.Step();
  EXPECT_EQ(leaf.ToVector<float>(), (Floats{4, 14}));
  EXPECT_ERROR(InvalidArgument, nn::Sgd(Over({leaf, same_memory}), {.working_dtype = DType::kBF16}),
               "share memory");

  const std::vector tied = Over({leaf, leaf});
  nn::Sgd in_halves(tied, {.learning_rate = 1, .working_dtype = DType::kBF16});
  in_halves.ClearGrad();
  (Sum(tied[0]->working) + Sum(tied[1]->working)).Backward();
  in_halves.Step();
  EXPECT_EQ(tied[1]->working.ToVector<float>(), (Floats{2, 12}));
}

TEST_P(ParametersTest, HaveVersionsOfTheirOwn) {
  const Tensor used = Of({1, 2});
  const Tensor unused = Of({3});
  const nn::Adam adam(Over({used, unused}));
  const Tensor loss = Sum(used * used);
  Fill(unused.Detach(), 0);
  loss.Backward();
  EXPECT_EQ(used.grad().ToVector<float>(), (Floats{2, 4}));
}

TEST_P(ParametersTest, AGradientsMemoryIsUsedAgainUnlessSomebodyHoldsIt) {
  const Tensor w = Of({0, 0});
  nn::Sgd sgd(Over({w}), {.learning_rate = 1});
  const auto descend = [&](int slope) {
    sgd.ClearGrad();
    Sum(w * slope).Backward();
    sgd.Step();
  };
  descend(1);
  const Block* first = w.grad().block();
  descend(2);
  const Tensor kept = Slice(w.grad(), 0, 1, 2);
  EXPECT_EQ(kept.block(), first);
  descend(4);
  Sequence recorded(device);
  recorded.Record([&] { descend(8); }).Run();
  descend(16);
  const Tensor kept_later = w.grad();
  recorded.Run();
  w.SetGrad(Of({7, 7}));
  EXPECT_EQ(kept.Item<float>(), 2);
  EXPECT_EQ(kept_later.ToVector<float>(), (Floats{16, 16}));
  EXPECT_EQ(w.ToVector<float>(), (Floats{-39, -39}));
}

TEST_P(ParametersTest, ARecordedUpdateTakesEagerGradientsOrThrows) {
  const Tensor w = Of({0});
  nn::Sgd sgd(Over({w}), {.learning_rate = 1});
  Sum(w).Backward();
  Sequence update(device);
  update.Record([&] { sgd.Step(), sgd.ClearGrad(); });
  update.Run();
  EXPECT_ERROR(InvalidArgument, update.Run(), "there is none");
  for (const int slope : {2, 4}) {
    Sum(w * slope).Backward();
    update.Run();
  }
  EXPECT_EQ(w.Item<float>(), -7);
}

TEST_P(ParametersTest, EachCountsItsOwnStepsWhicheverRecordingTakesThem) {
  const std::vector tensors = {Of({0}), Of({0, 0}), Of({0})};
  nn::Adam adam(Over(tensors), {.learning_rate = 1});
  std::vector<Sequence> heads;
  for (const int head : {1, 2}) {
    heads.emplace_back(device).Record([&] {
      adam.ClearGrad();
      (Sum(tensors[0]) + Sum(tensors[head])).Backward();
      adam.Step();
    });
  }
  for (const int head : {0, 1, 0, 0}) heads[head].Run();
  for (const auto& [number, steps] : {std::pair{0, 4}, {1, 3}, {2, 1}}) {
    EXPECT_EQ(adam.State().at(std::to_string(number) + ".step").Item<int>(), steps);
    EXPECT_NEAR(tensors[number].ToVector<float>()[0], -steps, 1e-4);
  }
}

TEST_P(ParametersTest, ARunAddsToNoGradientThatOnlyARecordingHasWritten) {
  const Tensor w = Of({0});
  const nn::Sgd sgd(Over({w}));
  Fill(Tensor(device, {1}), 1e6);  // For the pool to hand out again.
  Sequence first(device);
  Sequence second(device);
  for (Sequence* each : {&first, &second}) each->Record([&] { Sum(w * 2).Backward(); });
  second.Run();
  EXPECT_EQ(w.grad().Item<float>(), 2);
}

TEST_P(ParametersTest, ManyAreUpdatedInAFewLaunches) {
  std::vector<Tensor> tensors;
  for (int64_t i = 0; i < 40; ++i) {
    tensors.push_back(i % 4 == 0 ? ChannelsLast(Zeros(device, {i + 1, 3, 2, 2}))
                                 : Zeros(device, {i, 7}));
  }
  nn::Adam adam(Over(tensors), {.learning_rate = 1, .working_dtype = DType::kBF16});
  for (const nn::Parameter& each : parameters) each.working.SetGrad(each.value + 1);
  const std::string launches = Sequence(device).Record([&] { adam.Step(); }).Run().Describe();
  EXPECT_LE(std::ranges::count(launches, '\n'), 5) << launches;
  for (const Tensor& x : tensors) EXPECT_LT(Max(Abs(x.Detach() + 1)).Item<float>(), 1e-6);
}

TEST_P(ParametersTest, AFiniteGradientLeavesThemFinite) {
  const auto after = [&]<typename Optimizer>(const Floats& slopes, const auto& options) {
    const Tensor w = Of({1});
    Optimizer optimizer(Over({w}), options);
    for (const float slope : slopes) w.SetGrad(Of({slope})), optimizer.Step();
    return w.Item<float>();
  };
  for (const Floats& slopes : {Floats{1, 3e19, 1, 1}, {3e38, -3e38, 1}}) {
    EXPECT_LE(std::abs(after.operator()<nn::Adam>(slopes, nn::AdamOptions{})), 2);
    EXPECT_LE(std::abs(after.operator()<nn::Adam>(slopes, nn::AdamOptions{.beta2 = 0.5})), 1e18);
    EXPECT_LE(std::abs(after.operator()<nn::RmsProp>(slopes, nn::RmsPropOptions{.alpha = 0})), 2);
    EXPECT_LE(std::abs(after.operator()<nn::Adagrad>(slopes, nn::AdagradOptions{})), 2);
    EXPECT_LE(std::abs(after.operator()<nn::Adadelta>(slopes, nn::AdadeltaOptions{})), 2);
  }
  EXPECT_NEAR(after.operator()<nn::RmsProp>({1e4, 1e-2, 1e-2},
                                            nn::RmsPropOptions{.learning_rate = 0.1, .alpha = 0}),
              0.7, 1e-5);
}

CLEAT_ON_EVERY_DEVICE(ParametersTest);

// Two models take the same good steps, and one of them meets bad values as well.
class BadStepTest : public DeviceTest {
 protected:
  struct Pupil {
    explicit Pupil(const std::shared_ptr<Device>& device)
        : words((device->SetRandSeed(1), device), 5, 3), adam(words.Parameters()) {}

    Tensor Loss(const nn::Batch& batch) {
      return CrossEntropy(words.Forward(batch.inputs), batch.labels);
    }

    void Step(const nn::Batch& batch) {
      const Tensor loss = Loss(batch);
      adam.ClearGrad();
      loss.Backward();
      adam.Step();
    }

    std::vector<Floats> State() const {
      std::vector<Floats> all = {words.State().at("weight").ToVector<float>()};
      for (const auto& [name, tensor] : adam.State()) all.push_back(tensor.ToVector<float>());
      return all;
    }

    nn::Embedding words;
    nn::Adam adam;
  };

  nn::Batch BatchOf(int64_t token, int64_t label) const {
    return {Tensor::FromVector<int64_t>(device, {1, token}, {2}),
            Tensor::FromVector<int64_t>(device, {0, label}, {2})};
  }

  void ExpectOnlyGoodSteps(int steps) {
    const std::vector<Floats> found = pupil.State();
    Pupil other(device);
    for (int step = 0; step < steps; ++step) other.Step(good);
    EXPECT_EQ(found, other.State());
  }

  Pupil pupil{device};
  const nn::Batch good = BatchOf(4, 2);
  const nn::Batch bad_label = BatchOf(4, 3);
  const nn::Batch bad_token = BatchOf(5, 2);
};

TEST_P(BadStepTest, IsSkippedHoweverLateItIsThrown) {
  std::string errors;  // On the CPU, a step waits.
  for (const nn::Batch& batch : {bad_label, good, bad_token, bad_label, good}) {
    errors += MessageOf<OutOfRange>([&] { pupil.Step(batch); });
  }
  EXPECT_TRUE(MessageHas(errors + MessageOf<OutOfRange>([&] { device->Sync(); }), {"got 3"}));
  pupil.Step(good);
  ExpectOnlyGoodSteps(3);
}

TEST_P(BadStepTest, IsSkippedEvenIfItGoesOnAfterTheError) {
  const Tensor loss = pupil.Loss(bad_label);
  EXPECT_ERROR(OutOfRange, loss.Item<float>(), "got 3");
  loss.Backward();
  pupil.Loss(good).Backward();
  pupil.adam.Step();
  ExpectOnlyGoodSteps(0);
}

TEST_P(BadStepTest, ThatIsAbandonedCostsNoOtherStep) {
  Sequence recorded(device);
  recorded.Record([&] { pupil.Step(good); });
  for (int turn = 0; turn < 2; ++turn) {
    pupil.Loss(bad_label).Backward();
    EXPECT_ERROR(OutOfRange, device->Sync(), "got 3");
    turn == 0 ? pupil.Step(good) : static_cast<void>(recorded.Run());
  }
  pupil.Loss(bad_label).Backward();
  EXPECT_ERROR(OutOfRange, device->Sync(), "got 3");
  Fill(pupil.adam.Gradients().at(0), 0);
  pupil.Loss(good).Backward();
  pupil.adam.Step();
  ExpectOnlyGoodSteps(3);
}

TEST_P(BadStepTest, ThatIsAbandonedCostsNoRecordedStepThatEndsByZeroing) {
  const Tensor& table = pupil.words.Parameters()[0]->working;
  table.SetGrad(Zeros(device, table.shape()));
  Sequence step(device);
  step.Record([&] { pupil.Loss(good).Backward(), pupil.adam.Step(), Fill(table.grad(), 0); }).Run();
  EXPECT_ERROR(OutOfRange, pupil.Loss(bad_label).Item<float>(), "got 3");
  step.Run();
  ExpectOnlyGoodSteps(2);
}

TEST_P(BadStepTest, IsSkippedIfOneOfItsRecordedPartsWasBad) {
  const Tensor& table = pupil.words.Parameters()[0]->working;
  table.SetGrad(Zeros(device, table.shape()));
  const nn::Batch batch = BatchOf(4, 3);
  Sequence part(device);
  part.Record([&] { pupil.Loss(batch).Backward(); });
  EXPECT_ERROR(OutOfRange, part.Run(), "got 3");
  Copy(batch.labels, good.labels);
  part.Run();
  pupil.adam.Step();
  ExpectOnlyGoodSteps(0);
  // Even if nobody clears it, the gradient does no harm.
  part.Run();
  pupil.adam.Step();
  EXPECT_TRUE(All(IsFinite(table.Detach())).Item<bool>());
}

TEST_P(BadStepTest, IsSkippedIfItsRowsWereChosenBadly) {
  const Tensor all = To(good.inputs, OpenDevice("cpu"));
  const Tensor rows = Tensor::FromVector<int64_t>(all.device(), {0, 2}, {2});
  const Tensor chosen = Zeros(device, {2}, DType::kI64);
  pupil.Step(good);
  CopyRows(chosen, all, {.gather = rows});
  EXPECT_ERROR(OutOfRange, (pupil.Step({chosen, good.labels}), device->Sync()), "got 2");
  ExpectOnlyGoodSteps(1);
}

TEST_P(BadStepTest, IsSkippedByTheTrainer) {
  nn::Trainer trainer(device, pupil.adam, [&](const nn::Batch& batch) {
    Tensor loss = pupil.Loss(batch);
    loss.Backward();
    return loss;
  });
  for (const nn::Batch& bad : {bad_label, bad_token}) {
    EXPECT_ERROR(OutOfRange, (trainer.Step(bad), device->Sync()), "must be in");
    trainer.Step(good);
  }
  EXPECT_EQ(trainer.FindDivergence(), std::nullopt);
  EXPECT_GT(trainer.TakeMeanLoss(), 0);
  ExpectOnlyGoodSteps(2);
}

CLEAT_ON_EVERY_DEVICE(BadStepTest);

}  // namespace
}  // namespace cleat::test
