#include "cleat/stream.h"

#include <algorithm>
#include <utility>

#include "device/deferral/queue.h"
#include "device/recorder.h"

namespace cleat {

using internal::Engine;
using internal::Require;

namespace {

void RequireMayWait(const internal::Lane& lane, std::string_view action = "Event::Wait") {
  const internal::Recorder* recording = internal::Recorder::Current();
  if (recording != nullptr && lane.SharesDeviceWith(*recording->engine.pending_failure())) {
    recording->engine.RequireNotRecording(action);
  }
}

}  // namespace

Event::Event(std::shared_ptr<internal::Lane> lane, uint64_t serial)
    : lane_(std::move(lane)), serial_(serial) {}

Event::Event(internal::Lane& lane, Timing timing) : lane_(lane.shared_from_this()) {
  if (timing == Timing::kOff) {
    serial_ = lane.Mark();
    return;
  }
  time_ = std::make_shared<internal::Lane::Timestamp>();
  const auto work = std::make_shared<internal::Work>();
  work->name = "Mark";
  work->launches.push_back({"mark", [time = time_](internal::Lane& on) { *time = on.Now(); }});
  work->likely_awaited = true;
  serial_ = lane.Submit(work);
}

void Event::Wait() const {
  if (!lane_) return;
  RequireMayWait(*lane_);
  lane_->Wait(serial_);
}

bool Event::WaitFor(std::chrono::nanoseconds timeout) const {
  if (!lane_) return true;
  RequireMayWait(*lane_);
  // Or nanoseconds::max() would overflow the clock.
  timeout = std::min<std::chrono::nanoseconds>(timeout, std::chrono::years(100));
  return lane_->WaitUntil(serial_, std::chrono::steady_clock::now() + timeout);
}

Event MarkCurrentStream(Device& device, Timing timing) {
  Engine& engine = Engine::Of(device);
  engine.RequireNotRecording("MarkCurrentStream");
  if (engine.CurrentLane().number == 0) engine.queue().Flush();
  return {engine.CurrentLane(), timing};
}

std::chrono::nanoseconds TimeBetween(const Event& start, const Event& end) {
  Require(start.time_ && end.time_, "TimeBetween: the {} event was not marked with timing on",
          start.time_ ? "end" : "start");
  Require(start.lane_->SharesDeviceWith(*end.lane_),
          "TimeBetween: the events are of two devices, and each has its own clock");
  RequireMayWait(*start.lane_, "TimeBetween");
  const auto time_of = [](const Event& event) {
    event.Wait();
    const int64_t time = *event.time_ ? (*event.time_)().value_or(-1) : -1;
    Require<DeviceFailure>(time >= 0,
                           "TimeBetween: an event has no time, since work before it failed");
    Require<Unsupported>(time > 0, "TimeBetween: this device's driver keeps no time");
    return std::chrono::nanoseconds(time);
  };
  const std::chrono::nanoseconds first = time_of(start);
  return time_of(end) - first;
}

Stream::Stream(std::shared_ptr<Device> device) : device_(std::move(device)) {
  Require(device_ != nullptr, "Stream: the device is null");
  lane_ = Engine::Of(*device_).NewLane(/*is_default=*/false);
}

Stream::~Stream() { lane_->Close(); }

Event Stream::Mark(Timing timing) {
  Engine::Of(*device_).RequireNotRecording("Stream::Mark");
  return {*lane_, timing};
}

void Stream::Sync() {
  Engine::Of(*device_).RequireNotRecording("Stream::Sync");
  lane_->Wait(lane_->submitted());
}

StreamScope::StreamScope(Stream& stream) {
  const Engine& engine = Engine::Of(*stream.device_);
  engine.RequireNotRecording("StreamScope");
  Require(internal::WorkScope::Innermost() == nullptr,
          "StreamScope: cannot switch streams inside an Exec");
  engine.EnterLane(*stream.lane_);
}

StreamScope::~StreamScope() { Engine::LeaveLane(); }

void SetInterruptCheck(void (*check)()) { internal::interrupt_check = check; }

}  // namespace cleat
