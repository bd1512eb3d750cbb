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
  EXPECT_EQ(OnHost(Mirror(device, {2}).on_host()), (Floats{0, 0}));
  const Mirror mirror(device, Tensor::FromVector<float>(OpenDevice("cpu"), {1, 2}, {2}));
  EXPECT_EQ(mirror.on_device().ToVector<float>(), (Floats{1, 2}));
  Fill(mirror.on_device(), 9);
  EXPECT_EQ(OnHost(mirror.on_host()), (Floats{1, 2}));

  Sequence twice(device);
  twice.Record([&] { mirror.SyncToDevice(); })
      .Record([&] { Multiply(mirror.on_device(), 2, mirror.on_device()); })
      .Record([&] { mirror.SyncToHost(); });
  twice.RunAsync();
  static_cast<float*>(mirror.on_host().block()->mutable_data())[0] += 100;
  twice.RunAsync();
  EXPECT_EQ(OnHost(mirror.on_host()), (Floats{204, 8}));
}

TEST_P(MirrorTest, AnyMixOfEndsReadsRightOnTheHost) {
  struct Ends {
    Tensor on_device, on_host;
    Mirror mirror;
    std::vector<CopyEnd> All() const { return {mirror, on_host, on_device}; }
  };
  const auto ends = [&](float value) {
    const Tensor values = Fill(Tensor(device, {3}), value);
    return Ends{values, Copy(Tensor(device, {3}, DType::kF32, Place::kHost), values),
                Mirror(device, values)};
  };
  for (const CopyEnd& source : ends(5).All()) {
    const Ends to = ends(0);
    Sequence(device).Record([&] { CopyToAll(to.All(), source); }).Run();
    EXPECT_EQ(OnHost(to.mirror.on_host()), Floats(3, 5));
    EXPECT_EQ(OnHost(to.on_host), Floats(3, 5));
    EXPECT_EQ(to.mirror.on_device().ToVector<float>(), Floats(3, 5));
    EXPECT_EQ(to.on_device.ToVector<float>(), Floats(3, 5));
  }
  const Mirror mirror(device, {3});
  Copy(mirror, Fill(Tensor(device, {3}), 4));
  EXPECT_EQ(OnHost(mirror.on_host()), Floats(3, 4));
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
