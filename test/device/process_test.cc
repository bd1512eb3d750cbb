// Exit and fork, with work pending.
#include "support/process.h"

#include <future>
#include <thread>

#include "support/devices.h"

namespace cleat::test {
namespace {

using ProcessTest = DeviceTest;

// Long enough for a team of threads.
float CountOnes(const std::shared_ptr<Device>& device) {
  return Sum(Fill(Tensor(device, {1 << 22}), 1)).Item<float>();
}

TEST_P(ProcessTest, MayExitWithGlobalsAndWorkPending) {
  ExpectInAFreshProcess([&] {
    static Tensor global;
    static Stream stream(device);
    static Sequence sequence(device);
    global = Zeros(device, {1 << 20});
    sequence.Record([] { Add(global, 1, global); });
    for (int i = 0; i < 20; ++i) {
      sequence.RunAsync();
      const StreamScope scope(stream);
      Add(global, 1, global);
    }
  });
}

TEST_P(ProcessTest, AChildGetsAnErrorForPendingWorkAndTheParentItsResult) {
  ExpectInAFreshProcess([&] {
    Tensor x = Zeros(device, {1 << 20});
    auto stream = std::make_unique<Stream>(device);
    std::promise<void> forked;
    {
      const StreamScope scope(*stream);
      if (IsCpu()) device->Exec([&](Context*) { forked.get_future().wait(); }, {}, {});
      for (int i = 0; i < 20; ++i) Add(x * 1, 1, x);
    }
    ExpectInAForkedChild([&] {
      if (IsCpu()) {
        EXPECT_EQ(Sum(Zeros(device, {1 << 20}) + 1).Item<float>(), 1 << 20);
      }
      EXPECT_ERROR(Unsupported, x.ToVector<float>(), "forked");
      EXPECT_ERROR(Unsupported, stream->Sync(), "forked");
      stream.reset();
      x = {};
    });
    forked.set_value();
    EXPECT_EQ(Min(x).Item<float>(), 20);
  });
}

CLEAT_ON_EVERY_DEVICE(ProcessTest);

TEST(Process, TheCpuWorksOnBothSidesOfAFork) {
  ExpectInAFreshProcess([] {
    const auto device = OpenDevice("cpu { threads: 3 }");
    Stream idle(device);
    EXPECT_EQ(CountOnes(device), 1 << 22);
    ExpectInAForkedChild([&] {
      EXPECT_EQ(CountOnes(device), 1 << 22);
      Stream own(device);
      const StreamScope scope(own);
      EXPECT_EQ(CountOnes(device), 1 << 22);
    });
    EXPECT_EQ(CountOnes(device), 1 << 22);
  });
}

}  // namespace
}  // namespace cleat::test
