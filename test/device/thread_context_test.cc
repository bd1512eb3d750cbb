#include <thread>

#include "support/devices.h"

namespace cleat::test {
namespace {

class ThreadContextTest : public DeviceTest {
 protected:
  // Calls `work` on another thread, in this one's place.
  static void HandOver(const std::function<void()>& work) {
    const ThreadContext context = ThreadContext::Current();
    std::thread([&] {
      {
        const ThreadContextScope scope(context);
        work();
      }
      EXPECT_TRUE(IsGradEnabled() && !Sequence::IsRecording());
    }).join();
  }
};

TEST_P(ThreadContextTest, AnotherThreadGoesOnWithTheRecording) {
  const Tensor x = Fill(Tensor(device, {2}), 3).RequireGrad();
  Sequence sequence(device);
  sequence.Record([&] {
    x.ClearGrad();
    const Tensor loss = Sum(x * x);
    HandOver([&] { loss.Backward(); });
  });
  Fill(x.Detach(), 5);
  sequence.Run();
  EXPECT_EQ(x.grad().ToVector<float>(), (std::vector<float>{10, 10}));
}

TEST_P(ThreadContextTest, AnotherThreadHasTheStreamAndTheSettings) {
  const auto profiled = Reopen("profiling: true");
  const Tensor x(profiled, {2});
  Stream stream(profiled);
  const StreamScope on_stream(stream);
  const NoGradScope no_grad;
  const ArithmeticScope narrow(DType::kF32);
  HandOver([&] {
    EXPECT_FALSE(IsGradEnabled());
    EXPECT_EQ(ArithmeticOf(DType::kF64), DType::kF32);
    Fill(x, 1);
  });
  EXPECT_EQ(profiled->TakeProfile().at(0).stream, 1);
}

CLEAT_ON_EVERY_DEVICE(ThreadContextTest);

}  // namespace
}  // namespace cleat::test
