#include <cmath>

#include "cleat/nn/trainer.h"
#include "ranks.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kRanks);

struct Recipe {
  std::vector<int64_t> batch_sizes = {24};  // In turn.
  int64_t width = 16;
  bool has_batch_norm = false;
  std::optional<DType> working_dtype = std::nullopt;
  nn::TrainerOptions options = {};
};

// A network with the same first values, and the same batches, on every device.
class Pupil {
 public:
  Pupil(const std::shared_ptr<Device>& device, const Recipe& recipe, nn::Share share = {})
      : recipe_(recipe), share_(share) {
    model_.Add(std::make_unique<nn::Linear>(device, 12, recipe.width));
    if (recipe.has_batch_norm) model_.Add(std::make_unique<nn::BatchNorm>(device, recipe.width));
    for (const int64_t outputs : {recipe.width, recipe.width, int64_t{4}}) {
      model_.Add(std::make_unique<nn::Function>([](const Tensor& x) { return Tanh(x); }))
          .Add(std::make_unique<nn::Linear>(device, recipe.width, outputs));
    }
    const double bound = 1 / std::sqrt(recipe.width);
    for (const nn::Parameter* parameter : model_.Parameters()) {
      Copy(parameter->value.Detach(),
           FillUniform(Tensor(host_, parameter->value.shape()), -bound, bound));
    }
    adam_.emplace(model_.Parameters(),
                  nn::AdamOptions{.learning_rate = 0.2 / static_cast<double>(recipe.width),
                                  .epsilon = 1e-5,
                                  .working_dtype = recipe.working_dtype});
    const auto gradient = [this](const nn::Batch& batch) {
      Tensor loss = CrossEntropy(model_.Forward(batch.inputs), batch.labels);
      loss.Backward();
      return loss;
    };
    trainer_.emplace(device, *adam_, gradient, recipe.options);
  }

  std::vector<double> Losses(size_t steps) {
    std::vector<double> losses;
    for (size_t step = 0; step < steps; ++step) {
      trainer_->Step(NextBatch(recipe_.batch_sizes[step % recipe_.batch_sizes.size()]));
      losses.push_back(trainer_->TakeMeanLoss());
    }
    return losses;
  }

  // Throws on the rank that has it.
  void StepWithLabel(int64_t label) {
    const nn::Batch batch = NextBatch(recipe_.batch_sizes[0]);
    trainer_->Step({batch.inputs, Fill(batch.labels, label)});
    trainer_->TakeMeanLoss();
  }

  std::string Launches() { return trainer_->Describe(NextBatch(recipe_.batch_sizes[0])); }

  std::vector<Tensor> WorkingWeights() {
    std::vector<Tensor> weights;
    for (const nn::Parameter* parameter : model_.Parameters())
      weights.push_back(parameter->working);
    return weights;
  }

  std::map<std::string, Tensor> WholeState() {
    trainer_->Reconcile(model_);
    std::map<std::string, Tensor> state = model_.State();
    state.merge(adam_->State());
    return state;
  }

 private:
  nn::Batch NextBatch(int64_t size) {
    const Tensor inputs = FillUniform(Tensor(host_, {size, 12}), -1, 1);
    const Tensor labels = ArgMax(Slice(inputs, 1, 0, 4), 1);
    const auto [first, rows] = share_.RowsOf(size);
    return {Slice(inputs, 0, first, first + rows), Slice(labels, 0, first, first + rows)};
  }

  const Recipe recipe_;
  const nn::Share share_;
  const std::shared_ptr<Device> host_ = OpenDevice("cpu { threads: 1 } seed: 5");
  nn::Sequential model_;
  std::optional<nn::Adam> adam_;
  std::optional<nn::Trainer> trainer_;
};

class DistReplicas : public RankTest {
 protected:
  // With `shares`, rank r gets r + 1 parts of each batch.
  Pupil Together(Recipe recipe, bool shares = false) const {
    recipe.options.parallel.group = &dist::World();
    const auto parts_before = [&](double each) { return shares ? each * (each + 1) / 2 : each; };
    for (int each = 1; shares && each <= size; ++each)
      recipe.options.parallel.shares.push_back(each);
    const double all = parts_before(size);
    return {device, recipe, {parts_before(rank) / all, parts_before(rank + 1) / all}};
  }

  void ExpectToFollowOneRank(const Recipe& recipe, bool shares, double tolerance = 1e-4) const {
    const std::vector expected = Pupil(OpenDevice("cpu { threads: 1 }"), recipe).Losses(20);
    const std::vector losses = Together(recipe, shares).Losses(20);
    for (size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], expected[i], tolerance) << i;
    EXPECT_LT(losses[18], 0.8 * losses[0]);
  }

  bool IsSameOnAllRanks(const Tensor& x) const {
    return dist::Broadcast(Copy(Tensor(device, x.shape(), x.dtype()), x.Detach()))
               .ToVector<double>() == x.ToVector<double>();
  }
};

size_t CountOf(std::string_view part, std::string_view text) {
  const size_t at = text.find(part);
  return at == std::string_view::npos ? 0 : 1 + CountOf(part, text.substr(at + 1));
}

TEST_F(DistReplicas, FollowOneRank) { ExpectToFollowOneRank({}, false); }

TEST_F(DistReplicas, FollowItWhenTheBatchDoesNotDivideOrLeavesRanksNothing) {
  ExpectToFollowOneRank({.batch_sizes = {25, 7, 25, 1, 23}}, false);
  ExpectToFollowOneRank({.batch_sizes = {25}}, true);
}

TEST_F(DistReplicas, FollowItWithClippingAndAccumulation) {
  ExpectToFollowOneRank({.batch_sizes = {29}, .options = {.part_size = 4, .clip_norm = 0.3}}, true);
}

TEST_F(DistReplicas, FollowItInSeveralBuckets) { ExpectToFollowOneRank({.width = 1030}, true); }

TEST_F(DistReplicas, FollowItLooselyWithGradientsInBf16) {
  ExpectToFollowOneRank({.options = {.parallel = {.gradient_dtype = DType::kBF16}}}, false, 1e-2);
}

TEST_F(DistReplicas, StayTheSameBitForBit) {
  for (const DType working : {DType::kF32, DType::kBF16}) {
    Pupil pupil = Together({.has_batch_norm = true, .working_dtype = working}, true);
    pupil.Losses(10);
    for (const Tensor& weights : pupil.WorkingWeights()) EXPECT_TRUE(IsSameOnAllRanks(weights));
    const std::map<std::string, Tensor> state = pupil.WholeState();
    EXPECT_TRUE(state.contains("1.running_var") && state.contains("3.weight.exp_avg"));
    for (const auto& [name, tensor] : state) EXPECT_TRUE(IsSameOnAllRanks(tensor)) << name;
  }
}

TEST_F(DistReplicas, AllSkipAStepInWhichOneMeetsABadLabel) {
  Pupil pupil = Together({});
  pupil.Losses(2);
  const auto values = [&] {
    std::vector<std::vector<double>> all;
    for (const auto& [name, tensor] : pupil.WholeState()) all.push_back(tensor.ToVector<double>());
    return all;
  };
  const auto before = values();
  const std::string message =
      MessageOf<OutOfRange>([&] { pupil.StepWithLabel(rank == 0 ? 4 : 0); });
  EXPECT_TRUE(MessageHas(message, {rank == 0 ? "got 4" : "nothing was thrown"}));
  EXPECT_EQ(values(), before);
  pupil.Losses(1);
  EXPECT_NE(values(), before);
}

TEST_F(DistReplicas, GradientsTravelDuringTheLastBackwardPassOnly) {
  const std::string whole = Together({.width = 1030}).Launches();
  const std::string parts = Together({.width = 1030, .options = {.part_size = 2}}).Launches();
  EXPECT_EQ(CountOf("MPI, start", parts), CountOf("MPI, start", whole));
  if (size == 1) return;
  for (const std::string& launches : {whole, parts}) {
    const size_t first = launches.find("MPI, start");
    EXPECT_LT(launches.rfind("CrossEntropy"), first) << launches;
    EXPECT_LT(first, launches.rfind("gemm")) << launches;
    EXPECT_LT(launches.rfind("gemm"), launches.find("MPI, wait")) << launches;
  }
}

}  // namespace
}  // namespace cleat::test
