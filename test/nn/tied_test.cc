// Optimizers over parameters whose gradients a user has put in an arena.
#include "cleat/nn/optimizer.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

class TiedParametersTest : public testing::Test {
 protected:
  static nn::Parameter Leaf(const std::string& name, const Tensor& x, const Tensor& dx) {
    const Tensor leaf = x.Detach().RequireGrad(dx);
    return {name, leaf, leaf};
  }

  const std::shared_ptr<Device> device = OpenDevice("cpu");
  const Tensor w = Fill(Tensor(device, {2, 3}), 4);
  const Tensor dw = Zeros(device, {2, 3});
};

TEST_F(TiedParametersTest, AreUpdatedOnceByTheSumOfThoseThatAreNotFrozen) {
  for (const int frozen : {-1, 0, 1}) {
    Fill(w, 4);
    std::array uses = {Leaf("a", w, dw), Leaf("b", Transpose(w), Transpose(dw))};
    if (frozen >= 0) uses[frozen].value.Freeze();
    nn::Sgd sgd({&uses[0], &uses[1]}, {.learning_rate = 0.5});
    for (int step = 0; step < 2; ++step) {
      sgd.ClearGrad();
      (Sum(uses[0].working) + Sum(uses[1].working * 2)).Backward();
      sgd.Step();
    }
    EXPECT_EQ(uses[1].working.shape(), (Shape{3, 2}));
    EXPECT_EQ(w.ToVector<float>(), std::vector<float>(6, frozen + 2.0F)) << frozen;
  }
}

TEST_F(TiedParametersTest, APartialTieIsRefused) {
  nn::Parameter whole = Leaf("whole", w, dw);
  nn::Parameter row = Leaf("row", Slice(w, 0, 0, 1), Slice(dw, 0, 0, 1));
  EXPECT_ERROR(InvalidArgument, nn::Sgd({&whole, &row}, {}), "whole and row", "covers both");
}

TEST_F(TiedParametersTest, AWorkingCopyKeepsTheBuffer) {
  nn::Parameter only = Leaf("only", w, dw);
  nn::Sgd sgd({&only}, {.learning_rate = 0.5, .working_dtype = DType::kBF16});
  Sum(only.working * 3).Backward();
  sgd.Step();
  EXPECT_EQ(dw.ToVector<float>(), std::vector<float>(6, 3));
  EXPECT_EQ(w.ToVector<float>(), std::vector<float>(6, 2.5));
}

}  // namespace
}  // namespace cleat::test
