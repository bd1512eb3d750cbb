#include "support/devices.h"

namespace cleat::test {
namespace {

using Floats = std::vector<float>;
using MirrorTest = DeviceTest;

Floats OnHost(const Tensor& tensor) {
  const auto* values = static_cast<const float*>(tensor.block()->data());
  return {values, values + tensor.count()};
}

TEST_P(MirrorTest, SidesStartAlikeAndMoveOnlyWhenSynced) {
  EXPECT_EQ(OnHost(Mirror(device, {2}).host()), (Floats{0, 0}));
  const Mirror mirror(device, Tensor::FromVector<float>(OpenDevice("cpu"), {1, 2}, {2}));
  EXPECT_EQ(mirror.device().ToVector<float>(), (Floats{1, 2}));
  Fill(mirror.device(), 9);
  EXPECT_EQ(OnHost(mirror.host()), (Floats{1, 2}));

  Sequence twice(device);
  twice.Record([&] { mirror.SyncToDevice(); })
      .Record([&] { Multiply(mirror.device(), 2, mirror.device()); })
      .Record([&] { mirror.SyncToHost(); });
  twice.RunAsync();
  static_cast<float*>(mirror.host().block()->mutable_data())[0] += 100;
  twice.RunAsync();
  EXPECT_EQ(OnHost(mirror.host()), (Floats{204, 8}));
}

TEST_P(MirrorTest, AnyMixOfEndsReadsRightOnTheHost) {
  const auto ends = [&](float value) {
    const Tensor values = Fill(Tensor(device, {3}), value);
    return std::vector<CopyEnd>{Mirror(device, values),
                                Copy(Tensor(device, {3}, DType::kF32, Place::kHost), values),
                                values};
  };
  for (const CopyEnd& source : ends(5)) {
    const std::vector<CopyEnd> destinations = ends(0);
    Sequence(device).Record([&] { CopyToAll(destinations, source); }).Run();
    EXPECT_EQ(OnHost(destinations[0].host), Floats(3, 5));
    EXPECT_EQ(OnHost(destinations[1].tensor), Floats(3, 5));
    for (const CopyEnd& destination : destinations)
      EXPECT_EQ(destination.tensor.ToVector<float>(), Floats(3, 5));
  }
  const Mirror mirror(device, {3});
  Copy(mirror, Fill(Tensor(device, {3}), 4));
  EXPECT_EQ(OnHost(mirror.host()), Floats(3, 4));
}

TEST_P(MirrorTest, CopyToAllChecksEveryDestinationFirstAndReadsTheSourceAsItWas) {
  const Tensor line = Tensor::FromVector<float>(device, {1, 2, 3}, {3});
  const Tensor other = Zeros(device, {2});
  EXPECT_ERROR(InvalidArgument, CopyToAll({}, line), "no destination");
  EXPECT_ERROR(InvalidArgument, CopyToAll({other, line}, Slice(line, 0, 0, 2)),
               "f32[2] and f32[3]");
  EXPECT_EQ(other.ToVector<float>(), (Floats{0, 0}));
  CopyToAll({Slice(line, 0, 1, 3), other}, Slice(line, 0, 0, 2));
  EXPECT_EQ(other.ToVector<float>(), (Floats{1, 2}));
}

CLEAT_ON_EVERY_DEVICE(MirrorTest);

}  // namespace
}  // namespace cleat::test
