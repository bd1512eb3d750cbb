#include "cleat/stream.h"

#include <algorithm>
#include <utility>

#include "device/thread_state.h"

namespace cleat {

using internal::Engine;
using internal::Require;

namespace {

void RequireMayWait(const internal::Lane& lane) {
  const internal::Recording* recording = internal::Recording::Current();
  if (recording != nullptr && lane.SharesDeviceWith(*recording->engine.pending_failure())) {
    recording->engine.RequireNotRecording("Event::Wait");
  }
}

}  // namespace

Event::Event(std::shared_ptr<internal::Lane> lane, uint64_t serial)
    : lane_(std::move(lane)), serial_(serial) {}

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

Stream::Stream(std::shared_ptr<Device> device) : device_(std::move(device)) {
  Require(device_ != nullptr, "Stream: the device is null");
  lane_ = Engine::Of(*device_).NewLane(/*is_default=*/false);
}

Stream::~Stream() { lane_->Close(); }

Event Stream::Mark() {
  Engine::Of(*device_).RequireNotRecording("Stream::Mark");
  return {lane_, lane_->Mark()};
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
  internal::PushCurrentLane(engine, *stream.lane_);
}

StreamScope::~StreamScope() { internal::PopCurrentLane(); }

void SetInterruptCheck(void (*check)()) { internal::interrupt_check = check; }

}  // namespace cleat
