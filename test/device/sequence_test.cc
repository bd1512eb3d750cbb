#include <algorithm>

#include "support/work.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kTsan);

using SequenceTest = DeviceTest;

TEST_P(SequenceTest, RecordingRunsNothingAndRunsRepeat) {
  const Tensor x = Fill(Tensor(device, {}), 1);
  Sequence sequence(device);
  sequence.Record([&] { Multiply(x, 2, x); }).Record([&] { Add(x, 1, x); });
  EXPECT_EQ(x.Item<float>(), 1);
  sequence.Run().Run();
  sequence.RunAsync();
  EXPECT_EQ(x.Item<float>(), 15);
  sequence.Record([&] { Negative(x, x); }).Run();
  EXPECT_EQ(x.Item<float>(), -31);
}

TEST_P(SequenceTest, HostValuesAreFrozenAndTensorsAreNot) {
  std::vector<float> values = {1, 2};
  const Tensor scale = Fill(Tensor(device, {}), 10);
  Tensor y;
  Sequence sequence(device);
  sequence.Record([&] { y = Tensor::FromVector(device, values, {2}) * scale; });
  values = {7, 7};
  Fill(scale, 3);
  sequence.Run();
  EXPECT_EQ(y.ToVector<float>(), (std::vector<float>{3, 6}));
}

TEST_P(SequenceTest, AnExecIsCalledAtEachRunAndKeepsItsBlocks) {
  Block* scratch = device->NewBlock(2);
  Block* result = device->NewBlock(2);
  int calls = 0;
  Sequence sequence(device);
  sequence.Record([&] {
    device->Exec([&calls](Context*) { ++calls; }, {}, {});
    device->Exec("my fill", FillWith(scratch, 's'), {}, {scratch});
    device->CopyDataToFrom(result, scratch, 2, kDeviceToDevice);
  });
  device->FreeBlock(scratch);
  EXPECT_EQ(calls, 0);
  sequence.Run().Run();
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(BytesOf(*device, result), "ss");
  const std::string description = sequence.Describe();
  EXPECT_EQ(std::count(description.begin(), description.end(), '\n'), 3);
  EXPECT_TRUE(MessageHas(description, {"2  my fill", "3  CopyDataToFrom: copy u8[2] -> u8[2]"}));
}

// Anything quadratic in its length would run for hours.
TEST_P(SequenceTest, MayHaveAHundredThousandOps) {
  const Tensor first = Zeros(device, {4});
  Tensor x = first;
  Sequence sequence(device);
  sequence.Record([&] {
    for (int i = 0; i < 50'000; ++i) x = Max(x, Kept(0)) + 1;
  });
  EXPECT_EQ((sequence.Run(), x.Item<int>()), 50'000);
}

TEST_P(SequenceTest, RunsAllocateNothing) {
  const Tensor x = Zeros(device, {300, 300});
  Sequence sequence(device);
  Tensor sum;
  sequence.Record([&] { sum = Sum(Relu(MatMul(x, x))); }).Run();
  const MemoryStats before = device->memory_stats();
  for (int i = 0; i < 3; ++i) sequence.Run();
  EXPECT_EQ(device->memory_stats().driver_calls, before.driver_calls);
  EXPECT_EQ(device->memory_stats().peak, before.peak);
}

TEST_P(SequenceTest, WhatCannotBeRecordedThrowsAndDiscardsTheRecording) {
  const Tensor x = Fill(Tensor(device, {}), 1);
  const Tensor host(device, {}, DType::kF32, Place::kPinned);
  Stream stream(device);
  const Event event = stream.Mark();
  Sequence sequence(device);
  Sequence other(device);
  sequence.Record([&] { Add(x, 1, x); });
  const std::vector<std::function<void()>> mistakes = {
      [&] { x.Item<float>(); },
      [&] { Copy(host, x).block()->data(); },
      [&] { Add(Tensor::OverBlock(OpenDevice("cpu"), Copy(host, x).block(), {}, DType::kF32), 1); },
      [&] { device->Sync(); },
      [&] { event.Wait(); },
      [&] { other.Record([] {}); },
      [&] { other.Run(); },
      [&] { const StreamScope scope(stream); }};
  for (const auto& mistake : mistakes) {
    EXPECT_ERROR(InvalidArgument, sequence.Record([&] { Fill(x, 100), mistake(); }),
                 "Sequence::Record");
  }
  sequence.Run();
  EXPECT_EQ(x.Item<float>(), 2);
}

TEST_P(SequenceTest, AnotherDevicesWorkIsRefusedUnlessItMakesAConstant) {
  const auto other = OpenDevice("cpu");
  const Tensor theirs = Fill(Tensor(other, {}), 1);
  Sequence their_sequence(other);
  const std::vector<std::function<void()>> mistakes = {
      [&] { Add(theirs, 1, theirs); }, [&] { To(theirs * 2, device); },
      [&] { FillUniform(Tensor(other, {})); }, [&] { other->Exec([](Context*) {}, {}, {}); },
      [&] { their_sequence.Run(); }};
  for (const auto& mistake : mistakes) {
    EXPECT_ERROR(InvalidArgument, Sequence(device).Record(mistake), "Sequence::Record");
  }
  Tensor y;
  Sequence sequence(device);
  sequence.Record(
      [&] { y = To(Arange(other, 0, 2) + theirs.Item<int>(), device) + To(theirs, device); });
  Fill(theirs, 10);
  EXPECT_EQ((sequence.Run(), y.ToVector<float>()), (std::vector<float>{11, 12}));
}

TEST_P(SequenceTest, ItsResultsCannotBeReadBeforeItHasRun) {
  const Tensor x = Fill(Tensor(device, {2}), 1);
  Tensor y;
  Sequence first(device);
  Sequence second(device);
  first.Record([&] { y = x + FillBernoulli(Tensor(device, {2}), 1); });
  second.Record([&] { Add(x, y, x); });
  EXPECT_ERROR(InvalidArgument, y.ToVector<float>(), "has not run");
  EXPECT_ERROR(InvalidArgument, Sum(y), "has not run");
  EXPECT_ERROR(InvalidArgument, second.Run(), "has not run");
  EXPECT_EQ(Sum(FillBernoulli(Tensor(device, {2}), 1)).Item<float>(), 2);
  first.Run();
  second.Run();
  EXPECT_EQ(x.ToVector<float>(), (std::vector<float>{3, 3}));
}

TEST_P(SequenceTest, ARecordedBackwardIsStaleOnceALeafIsFrozenOrThawed) {
  const Tensor a = Fill(Tensor(device, {}), 2).RequireGrad();
  const Tensor b = Fill(Tensor(device, {}), 3).RequireGrad();
  b.Freeze();
  Sequence forward(device);
  Sequence both(device);
  forward.Record([&] { Multiply(a, b); });
  both.Record([&] { a.ClearGrad(), (a * Exp(b)).Backward(); });
  b.RequireGrad();
  EXPECT_ERROR(InvalidArgument, both.Run(), "started requiring a gradient");
  b.Freeze();
  a.Freeze();
  EXPECT_ERROR(InvalidArgument, both.Run(), "stopped requiring a gradient");
  EXPECT_FALSE(forward.IsStale());
  a.RequireGrad();
  both.Run();
  EXPECT_NEAR(a.grad().Item<float>(), 20.0855, 1e-3);
}

TEST_P(SequenceTest, AFaultIsThrownByTheRunThatMeetsIt) {
  const Tensor label = Zeros(device, {1}, DType::kI64);
  Sequence sequence(device);
  sequence.Record([&] { CrossEntropy(Zeros(device, {1, 2}), label); }).Run();
  Fill(label, 2);
  EXPECT_ERROR(InvalidArgument, sequence.Run(), "got 2");
  Fill(label, 1);
  sequence.Run();
}

CLEAT_ON_EVERY_DEVICE(SequenceTest);

}  // namespace
}  // namespace cleat::test
