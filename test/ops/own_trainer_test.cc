#include "ops/twins.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

constexpr own::ConvNetSize kConvNet{.side = 8, .channels = 4, .classes = 5};
constexpr own::TransformerSize kTransformer{
    .vocabulary = 24, .length = 8, .width = 32, .heads = 2, .blocks = 2};

class OwnTrainerTest : public DeviceTest {
 protected:
  enum class Way { kNn, kEager, kRecorded };

  template <typename Size>
  std::vector<float> Losses(const Size& size, Way way) {
    device->SetRandSeed(3);
    Twins twins(device, size, 4);
    Sequence recorded(device);
    if (way == Way::kRecorded) recorded.Record([&] { twins.OwnStep(); });
    std::vector<float> losses(8);
    for (float& loss : losses) {
      if (way == Way::kNn) twins.NnStep();
      if (way == Way::kEager) twins.OwnStep();
      if (way == Way::kRecorded) recorded.Run();
      loss = twins.loss.Item<float>();
    }
    return losses;
  }

  template <typename Size>
  void ExpectTheLossesOfNn(const Size& size) {
    const std::vector<float> wanted = Losses(size, Way::kNn);
    const std::vector<float> eager = Losses(size, Way::kEager);
    EXPECT_LT(wanted.back(), 0.9 * wanted.front());
    for (size_t i = 0; i < wanted.size(); ++i)
      EXPECT_NEAR(eager[i], wanted[i], 1e-4) << "step " << i;
    EXPECT_EQ(Losses(size, Way::kRecorded), eager);
  }
};

TEST_P(OwnTrainerTest, TheConvNetHasTheLossesOfNn) { ExpectTheLossesOfNn(kConvNet); }
TEST_P(OwnTrainerTest, TheTransformerHasTheLossesOfNn) { ExpectTheLossesOfNn(kTransformer); }

TEST_P(OwnTrainerTest, ABadLabelCostsOnlyItsOwnStep) {
  const std::vector<float> wanted = Losses(kConvNet, Way::kEager);
  device->SetRandSeed(3);
  Twins twins(device, kConvNet, 4);
  const std::vector<int64_t> good = twins.labels.ToVector<int64_t>();
  Fill(Slice(twins.labels, 0, 0, 1), kConvNet.classes);
  twins.OwnStep();
  EXPECT_THROW(device->Sync(), OutOfRange);
  Copy(twins.labels, Tensor::FromVector(device, good, {4}));
  for (const float loss : wanted) {
    twins.OwnStep();
    EXPECT_EQ(twins.loss.Item<float>(), loss);
  }
}

CLEAT_ON_EVERY_DEVICE(OwnTrainerTest);

}  // namespace
}  // namespace cleat::test
