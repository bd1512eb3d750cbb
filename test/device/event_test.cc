#include <future>
#include <thread>

#include "support/work.h"

namespace cleat::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class EventTest : public DeviceTest {
 protected:
  void SetUp() override {
    try {
      Now();
    } catch (const Unsupported& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Event Now() { return MarkCurrentStream(*device, Timing::kOn); }
};

TEST_P(EventTest, IdleTimeCountsAndTheOrderGivesTheSign) {
  const auto before = Clock::now();
  const Event start = Now();
  start.Wait();
  std::this_thread::sleep_for(20ms);
  const Event end = Now();
  const std::chrono::nanoseconds time = TimeBetween(start, end);
  // The device's clock may run a little apart from the host's.
  EXPECT_GE(time, 19ms);
  EXPECT_LE(time, (Clock::now() - before) * 1.05);
  EXPECT_EQ(TimeBetween(end, start), -time);
  EXPECT_EQ(TimeBetween(end, end), 0ns);
}

// The profiler reads the same clock.
TEST_P(EventTest, TheWorkBetweenTwoEventsLiesWithinTheirTime) {
  const auto profiled = Reopen("profiling: true");
  Block* block = profiled->NewBlock(16 << 20);
  Stream stream(profiled);
  const StreamScope scope(stream);
  const Event start = stream.Mark(Timing::kOn);
  for (const char byte : {'a', 'b', 'c'}) profiled->Exec(FillWith(block, byte), {}, {block});
  const std::chrono::nanoseconds time = TimeBetween(start, stream.Mark(Timing::kOn));
  const std::vector<ProfileRecord> records = profiled->TakeProfile();
  ASSERT_EQ(records.size(), 3U);
  EXPECT_GT(records[2].end_ns, records[0].start_ns);
  EXPECT_GE(time.count(), records[2].end_ns - records[0].start_ns);
}

TEST_P(EventTest, TheTimeIsWhenTheStreamGetsThereNotWhenItIsMarked) {
  Stream stream(device);
  const Event start = Now();
  start.Wait();
  std::promise<void> gate;
  cl_event opened = nullptr;
  Event end;
  {
    const StreamScope scope(stream);
    device->Exec(
        [&](Context* context) {
          if (IsCpu()) return gate.get_future().wait();
          opened = clCreateUserEvent(static_cast<OpenclDevice&>(*device).context(), nullptr);
          clEnqueueBarrierWithWaitList(context->queue(), 1, &opened, nullptr);
        },
        {}, {});
    end = Now();
  }
  EXPECT_TRUE(Now().WaitFor(60s));  // The default stream is not held up.
  std::this_thread::sleep_for(20ms);
  EXPECT_FALSE(end.WaitFor(0s));
  gate.set_value();
  if (opened != nullptr) {
    clSetUserEventStatus(opened, CL_COMPLETE);
    clReleaseEvent(opened);
  }
  EXPECT_GE(TimeBetween(start, end), 19ms);
}

TEST_P(EventTest, EventsOutliveTheirStreamAndDevice) {
  Event start;
  Event end;
  {
    Stream stream(Reopen(""));
    start = stream.Mark(Timing::kOn);
    end = stream.Mark(Timing::kOn);
  }
  EXPECT_GE(TimeBetween(start, end), 0ns);
}

TEST_P(EventTest, WhatCannotBeTimedIsRefused) {
  const Event timed = Now();
  const Event untimed = MarkCurrentStream(*device);
  EXPECT_TRUE(untimed.WaitFor(60s));
  EXPECT_ERROR(InvalidArgument, TimeBetween(timed, untimed), "end event", "timing");
  EXPECT_ERROR(InvalidArgument, TimeBetween(Event(), timed), "start event", "timing");
  const auto other = Reopen("");
  EXPECT_ERROR(InvalidArgument, TimeBetween(timed, MarkCurrentStream(*other, Timing::kOn)),
               "two devices");
  Sequence sequence(device);
  EXPECT_ERROR(InvalidArgument, sequence.Record([&] { Now(); }), "MarkCurrentStream",
               "Sequence::Record");
  EXPECT_ERROR(InvalidArgument, sequence.Record([&] { TimeBetween(timed, timed); }), "TimeBetween",
               "Sequence::Record");
}

CLEAT_ON_EVERY_DEVICE(EventTest);

}  // namespace
}  // namespace cleat::test
