// Deferred ops give the bits of immediate ones: the first time, when they run one by one, and once
// their window has come back and is fused. --gtest_random_seed=N tries other programs.
#include "conformance/random_program.h"

namespace cleat::test {
namespace {

class DeferredTest : public DeviceTest {
 protected:
  using Program = std::function<std::vector<Tensor>(const std::shared_ptr<Device>&, int round)>;

  // Each round has blocks of its own, and may have numbers of its own. The last is profiled.
  // Returns how many of its launches were fused.
  int64_t ExpectSameBits(const Program& program) const {
    constexpr int kRounds = 5;
    for (int round = 0; round < kRounds; ++round) {
      deferring->SetProfiling(round == kRounds - 1);
      const std::vector<Tensor> expected = program(immediate, round);
      const std::vector<Tensor> actual = program(deferring, round);
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(AreNear(actual[i].ToVector<double>(), expected[i].ToVector<double>()))
            << "round " << round << ", tensor " << i;
      }
      deferring->AwaitFusedKernels();
    }
    return std::ranges::count_if(deferring->TakeProfile(), [](const ProfileRecord& record) {
      return record.name.find('+') != std::string::npos;
    });
  }

  const std::shared_ptr<Device> immediate = Reopen("deferral: OFF");
  const std::shared_ptr<Device> deferring = Reopen("deferral: ON");
};

TEST_P(DeferredTest, RandomProgramsWithFreesStreamsAndThreads) {
  // On OpenCL each program has a dozen kernels to compile. The CPU defers only large ops.
  const uint64_t programs = IsCpu() ? 300 : 8;
  const uint64_t first = programs * testing::GTEST_FLAG(random_seed);
  uint64_t with_fusion = 0;
  for (uint64_t seed = first; seed < first + programs; ++seed) {
    SCOPED_TRACE(testing::Message() << "program " << seed);
    const int64_t fused = ExpectSameBits([&](const std::shared_ptr<Device>& on, int round) {
      Stream stream(on);
      std::vector<Tensor> inputs = InputsOfProgram(on, seed, /*is_large=*/IsCpu());
      Add(inputs.back(), round, inputs.back());
      std::vector<Tensor> kept =
          RandomProgram(seed, inputs).RunScattered(IsCpu() && seed % 8 == 0 ? 300 : 24, stream);
      kept.insert(kept.end(), inputs.begin(), inputs.end());
      kept.push_back(FillUniform(Tensor(on, {1})));  // As many draws were made.
      return kept;
    });
    if (fused > 0) ++with_fusion;
  }
  EXPECT_GT(with_fusion, programs / 4);
}

// So each kind of launch finds its buffers and scratch late.
TEST_P(DeferredTest, AStepWithMostKindsOfOpAndChangingNumbers) {
  const DType half = IsCpu() || device->info().type == "GPU" ? DType::kBF16 : DType::kF32;
  const auto step = [&](const std::shared_ptr<Device>& on, int round) {
    on->SetRandSeed(round);
    std::vector<Tensor> leaves;
    const auto leaf = [&](const Shape& shape) {
      return Cast(leaves.emplace_back(FillNormal(Tensor(on, shape), 0, 0.3)).RequireGrad(), half);
    };
    const Tensor labels = Cast(FillUniform(Tensor(on, {256}), 0, 64), DType::kI64);
    const Tensor images = ChannelsLast(leaf({4, 32, 16, 16}));
    const Tensor filtered = Conv2d(images, leaf({64, 32, 3, 3}), leaf({64}), {.padding = 1});
    const Tensor normal = Relu(BatchNorm(filtered, {.training = true}) + 0.1 * round);
    const Tensor mixed = Conv2d(normal, leaf({64, 1, 3, 3}), {}, {.padding = 1, .groups = 64});
    const Tensor pixels = Reshape(Permute(MaxPool2d(mixed, 2), {0, 2, 3, 1}), {256, 64});
    const Tensor rows = LayerNorm(pixels + Embed(leaf({64, 64}), labels), {.weight = leaf({64})});
    const Tensor heads = Reshape(Dropout(rows, 0.25), {2, 1, 128, 64});
    const Tensor seen = Reshape(Attention(heads, heads, heads), {256, 64});
    const Tensor logits = Gelu(Linear(seen, leaf({64, 64}), leaf({64}))) * (1 + round);
    const Tensor loss = CrossEntropy(Softmax(logits) + logits, labels);
    loss.Backward();
    std::vector<Tensor> results = {loss, CumulativeSum(Sort(logits.Detach()))};
    for (const Tensor& each : leaves) results.push_back(each.grad());
    return results;
  };
  EXPECT_GT(ExpectSameBits(step), 3);
}

CLEAT_ON_EVERY_DEVICE(DeferredTest);

}  // namespace
}  // namespace cleat::test
