// Seeded random programs give the same bits in a Sequence as op by op. --gtest_random_seed=N tries
// other programs.
#include "conformance/harness.h"
#include "conformance/random_program.h"

namespace cleat::test {
namespace {

class FusionTest : public DeviceTest {
 protected:
  const std::shared_ptr<Device> immediate = Reopen("deferral: OFF");

  // Everything that can be seen after two runs.
  std::vector<Values> Outcome(uint64_t seed, bool is_recorded, std::string& launches) const {
    std::vector<Tensor> tensors = InputsOfProgram(immediate, seed, seed % 16 == 15);
    std::vector<Tensor> kept;
    const auto run = [&] { kept = RandomProgram(seed, tensors).Run(24); };
    if (is_recorded) {
      launches = Sequence(immediate).Record(run).Run().Run().Describe();
    } else {
      run();
      run();
    }
    tensors.insert(tensors.end(), kept.begin(), kept.end());
    tensors.push_back(FillUniform(Tensor(immediate, {1})));  // As many draws were made.
    std::vector<Values> outcome(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) outcome[i] = tensors[i].ToVector<double>();
    return outcome;
  }
};

TEST_P(FusionTest, RandomProgramsGiveTheSameBitsFusedAndUnfused) {
  // On OpenCL each program has a dozen kernels to compile.
  const uint64_t programs = IsCpu() ? 5000 : 16;
  const uint64_t first = programs * testing::GTEST_FLAG(random_seed);
  uint64_t with_fusion = 0;
  for (uint64_t seed = first; seed < first + programs; ++seed) {
    std::string launches;
    const std::vector<Values> apart = Outcome(seed, false, launches);
    const std::vector<Values> fused = Outcome(seed, true, launches);
    for (size_t i = 0; i < apart.size(); ++i) {
      ASSERT_TRUE(AreNear(fused[i], apart[i])) << "program " << seed << ", tensor " << i << "\n"
                                               << launches;
    }
    if (launches.find('+') != std::string::npos) ++with_fusion;
  }
  EXPECT_GT(with_fusion, programs / 2);
}

CLEAT_ON_EVERY_DEVICE(FusionTest);

}  // namespace
}  // namespace cleat::test
