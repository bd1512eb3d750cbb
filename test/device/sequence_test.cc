#include <algorithm>

#include "support/work.h"

namespace cleat::test {
namespace {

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
