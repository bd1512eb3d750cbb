// What a program can and cannot tell of deferral. conformance/deferral.cc compares the bits.
#include <future>
#include <thread>

#include "memory/block_impl.h"
#include "support/process.h"
#include "support/work.h"

namespace cleat::test {
namespace {

class DeferralTest : public DeviceTest {
 protected:
  static constexpr int64_t kCount = 1 << 16;  // Enough for the CPU to defer.
  static constexpr size_t kBytes = kCount * sizeof(float);

  Tensor Ones() const { return Fill(Tensor(deferring, {kCount}), 1); }

  std::vector<std::string> TakeNames() const {
    std::vector<std::string> names;
    for (const ProfileRecord& record : deferring->TakeProfile()) names.push_back(record.name);
    return names;
  }

  std::shared_ptr<Device> deferring = Reopen("deferral: ON");
};

TEST_P(DeferralTest, AWindowThatComesBackIsFusedAndItsTemporariesGetNoMemory) {
  const Tensor x = Ones();
  Tensor y;
  const auto step = [&](int number) {
    y = {};
    y = Relu(x * number + 1) - 2;
    deferring->AwaitFusedKernels();
  };
  for (int round = 0; round < 3; ++round) step(round);
  deferring->ResetRecentPeak();
  step(5);
  EXPECT_EQ(deferring->memory_stats().recent_peak, 2 * kBytes);
  EXPECT_EQ(Max(y).Item<float>(), 4);
  deferring->SetProfiling(true);
  step(7);
  EXPECT_EQ(TakeNames(), std::vector<std::string>{"Multiply+Add+Relu+Subtract"});
  EXPECT_EQ(Max(y).Item<float>(), 6);
}

LABELED_TEST_P(DeferralTest, ALoopGetsFusedThoughNobodyWaitsForThat, label::kTsan) {
  const Tensor x = Ones();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  do {
    deferring->ResetRecentPeak();
    const Tensor y = Abs(x * 3 - 4) + 5;
    deferring->Sync();
  } while (deferring->memory_stats().recent_peak > 2 * kBytes &&
           std::chrono::steady_clock::now() < deadline);
  EXPECT_EQ(deferring->memory_stats().recent_peak, 2 * kBytes);
}

TEST_P(DeferralTest, AResultThatNobodyReadsIsStillComputedSoATimerIsTrue) {
  const Tensor x = Ones();
  for (int round = 0; round < 4; ++round) {
    deferring->SetProfiling(round == 3);
    for (int i = 0; i < 3; ++i) Sum(Tanh(x));
    deferring->AwaitFusedKernels();
  }
  EXPECT_EQ(TakeNames(), std::vector<std::string>(3, "Tanh+Sum"));
}

TEST_P(DeferralTest, AnAutomaticDeviceProfilesEachOp) {
  deferring = Reopen("deferral: AUTO profiling: true");
  for (int round = 0; round < 4; ++round) {
    const Tensor y = Ones() + 1;
    deferring->AwaitFusedKernels();
    EXPECT_EQ(TakeNames(), (std::vector<std::string>{"Fill", "Add"}));
  }
}

TEST_P(DeferralTest, BadOperandsAndSizesPastTheLimitAreRefusedAtTheCall) {
  deferring = Reopen("deferral: ON memory_limit: '1 MiB'");
  const Tensor x = Ones();
  EXPECT_ERROR(InvalidArgument, x + Tensor(deferring, {3}), "Add");
  const Tensor y = x + 1;
  const Tensor z = y + 1;
  EXPECT_ERROR(OutOfMemory, Tensor(deferring, {2 * kCount}), "limit of 1");
  EXPECT_EQ(Max(z).Item<float>(), 3);
}

TEST_P(DeferralTest, MemoryStaysBoundedInALoopThatNeverReads) {
  Tensor x = Ones();
  for (int i = 0; i < 10000; ++i) x = x + 1;
  EXPECT_LE(deferring->memory_stats().recent_peak, 3 * kBytes);
  EXPECT_EQ(deferring->memory_stats().in_use, kBytes);
  EXPECT_EQ(Max(x).Item<float>(), 10001);
}

TEST_P(DeferralTest, ALongQueueStartsWithoutARead) {
  const Tensor x = Zeros(deferring, {kCount});
  for (int i = 0; i < 1000; ++i) Add(x, 1, x);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  // This neither flushes nor waits.
  const auto has_started = [&] { return internal::Impl(*x.block()).has_memory(); };
  while (!has_started() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  EXPECT_TRUE(has_started());
}

TEST_P(DeferralTest, VersionsMoveAtTheCallAndNotAtTheLaunch) {
  const Tensor x = Ones();
  const uint64_t before = x.view().bytes().version();
  Add(x, 1, x);
  const uint64_t after = x.view().bytes().version();
  deferring->Sync();
  EXPECT_GT(after, before);
  EXPECT_EQ(x.view().bytes().version(), after);
}

TEST_P(DeferralTest, AnotherDeviceAndAnExecSeeWhatIsQueued) {
  const Tensor x = Ones() + 1;
  EXPECT_EQ(Max(To(x, Reopen("deferral: ON")) + 1).Item<float>(), 3);
  const Tensor y = x + 1;
  deferring->Exec(FillWith(x.block(), 0), {}, {x.block()});
  EXPECT_EQ(Max(y + x).Item<float>(), 3);
}

TEST_P(DeferralTest, ABadIndexIsReportedByTheNextRead) {
  const Tensor indices = Fill(Tensor(deferring, {kCount}, DType::kI64), kCount);
  Take(Ones(), 0, indices);
  EXPECT_ERROR(OutOfRange, deferring->Sync(), "65536");
  EXPECT_EQ(Max(Ones()).Item<float>(), 1);
}

LABELED_TEST_P(DeferralTest, ThreadsShareTheQueue, label::kTsan) {
  std::vector<std::future<float>> results;
  for (const int step : {1, 2, 3}) {
    results.push_back(std::async(std::launch::async, [&, step] {
      Tensor x = Ones();
      for (int i = 1; i <= 400; ++i) {
        x = x * 1 + step;
        if (i % 150 == 0) deferring->Sync();
      }
      return Max(x).Item<float>();
    }));
  }
  for (const int step : {1, 2, 3}) EXPECT_EQ(results[step - 1].get(), 1 + 400 * step);
}

TEST_P(DeferralTest, AProcessMayForkAndExitWithOpsQueued) {
  ExpectInAFreshProcess([&] {
    static Tensor global = Ones();
    for (int i = 0; i < 500; ++i) global = global * 1 + 1;
    ExpectInAForkedChild([&] {
      if (IsCpu()) {
        EXPECT_EQ(Max(global).Item<float>(), 501);
      } else {
        EXPECT_ERROR(Unsupported, Max(global).Item<float>(), "forked");
        EXPECT_ERROR(Unsupported, Fill(global, 0), "forked");
      }
    });
    EXPECT_EQ(Max(global).Item<float>(), 501);
    for (int i = 0; i < 500; ++i) global = global * 1 + 1;
  });
}

TEST_P(DeferralTest, ARoutineRunsOverOtherBlocksAndKeepsNone) {
  for (const std::shared_ptr<Device>& on : {deferring, Reopen("deferral: OFF")}) {
    const Tensor bias = Fill(Tensor(on, {4}), 1);
    Routine routine(on);
    {
      const Tensor x(on, {4, 4});
      const Tensor y = Relu(MatMul(x * 2, x) + bias);
      routine.Define({x.block(), y.block()});
    }
    const size_t held = on->memory_stats().in_use;
    for (const int value : {1, 2, 3}) {
      const Tensor x = Fill(Tensor(on, {4, 4}), value);
      const Tensor y(on, {4, 4});
      routine.Run({x.block(), y.block()});
      EXPECT_EQ(y.ToVector<float>(), std::vector<float>(16, 8.0F * value * value + 1));
      EXPECT_ERROR(InvalidArgument, routine.Run({x.block(), x.block()}), "stands for two");
      EXPECT_ERROR(InvalidArgument, routine.Run({x.block()}), "needs 2 blocks");
      EXPECT_ERROR(InvalidArgument, routine.Run({x.block(), bias.block()}), "at least 64 bytes");
    }
    EXPECT_EQ(on->memory_stats().in_use, held);
  }
}

TEST_P(DeferralTest, ARoutineFreesAnArgumentThatItIsHandedAfterItsLastUse) {
  Routine routine(deferring);
  {
    const Tensor x(deferring, {kCount});
    const Tensor y(deferring, {kCount});
    Copy(y, Zeros(deferring, {kCount}) + Max(x));
    routine.Define({x.block(), y.block()});
  }
  std::vector<SharedBlock> arguments;
  arguments.emplace_back(Ones().block());
  deferring->Sync();
  const Tensor y(deferring, {kCount});
  arguments.emplace_back(y.block());
  deferring->ResetRecentPeak();
  routine.RunAndRelease(std::move(arguments));
  EXPECT_EQ(Min(y).Item<float>(), 1);
  EXPECT_LT(deferring->memory_stats().recent_peak, 2 * kBytes);
}

TEST_P(DeferralTest, ARoutineSeesWhatItWritesToItsWeights) {
  constexpr int kSize = 256;
  for (const std::shared_ptr<Device>& on : {deferring, Reopen("deferral: OFF")}) {
    const Tensor x = Fill(Tensor(on, {64, kSize}), 1);
    const Tensor weights = Fill(Tensor(on, {kSize, kSize}), 0);
    const Tensor y(on, {64, kSize});
    Routine routine(on);
    for (int step = 0; step < 4; ++step) {
      Copy(weights, weights + 1);
      Copy(y, MatMul(x + y * 0, weights));
    }
    routine.Define({});
    for (const float total : {4.0F, 8.0F}) {
      Fill(y, 0);
      routine.Run({});
      EXPECT_EQ(Min(y).Item<float>(), total * kSize);
    }
  }
}

TEST_P(DeferralTest, ARoutineThatCannotFitIsRefusedAtTheCall) {
  const auto small = Reopen("deferral: ON memory_limit: '4 MiB'");
  const Tensor x = Fill(Tensor(small, {2048, 8}), 1);
  const Tensor y(small, {2048, 8});
  Routine routine(small);
  Copy(y, MatMul(MatMul(x, Transpose(x)), x));
  routine.Define({});
  EXPECT_THROW(routine.Run({}), OutOfMemory);
  EXPECT_EQ(Max(x).Item<float>(), 1);
}

TEST_P(DeferralTest, ARoutineRefusesAnExec) {
  const Tensor x = Ones();
  Routine routine(deferring);
  deferring->Exec(FillWith(x.block(), 0), {}, {x.block()});
  EXPECT_ERROR(Unsupported, routine.Define({x.block()}), "Exec", "only ops");
  EXPECT_EQ(Max(x).Item<float>(), 1);
}

CLEAT_ON_EVERY_DEVICE(DeferralTest);

}  // namespace
}  // namespace cleat::test
