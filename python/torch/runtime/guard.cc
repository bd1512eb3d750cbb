// PyTorch's interface to the current device, to streams and to events.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <utility>

#include "runtime/devices.h"

namespace cleat::glue {
namespace {

c10::Stream StreamOf(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kDeviceType, IndexOrCurrent(device.index())}, id);
}

Event Mark(const c10::Stream& stream, Timing timing = Timing::kOff) {
  const OnDevice on(stream.device_index(), stream.id());
  return MarkCurrentStream(on.device(), timing);
}

bool IsReached(const Event& event) {
  return Translating([&] { return event.WaitFor({}); });
}

void WaitUntil(const Event& event) {
  Translating([&] { event.Wait(); });
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDeviceType; }

  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return DeviceCount();
    } catch (const std::exception&) {
      return 0;  // The first use of a device says why.
    }
  }

  c10::Device getDevice() const override { return {kDeviceType, CurrentIndex()}; }

  void setDevice(c10::Device device) const override {
    if (device.index() > 0) DeviceAt(device.index());
    uncheckedSetDevice(device);
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    CurrentIndex() = IndexOrCurrent(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  void synchronizeDevice(c10::DeviceIndex index) const override {
    Translating([&] { DeviceAt(index).Sync(); });
  }

  c10::Stream getStream(c10::Device device) const override {
    return StreamOf(device, CurrentStreamId(device.index()));
  }

  c10::Stream getDefaultStream(c10::Device device) const override { return StreamOf(device, 0); }

  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return StreamOf(device, NextPooledStreamId(device.index()));
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    return StreamOf(stream.device(),
                    std::exchange(CurrentStreamId(stream.device_index()), stream.id()));
  }

  bool queryStream(const c10::Stream& stream) const override { return IsReached(Mark(stream)); }
  void synchronizeStream(const c10::Stream& stream) const override { WaitUntil(Mark(stream)); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    if (*event == nullptr) *event = new Event;
    const bool is_timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    *static_cast<Event*>(*event) = Mark(stream, is_timed ? Timing::kOn : Timing::kOff);
  }

  // The device already orders whatever conflicts, across streams too.
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}

  bool queryEvent(void* event) const override {
    return event == nullptr || IsReached(*static_cast<Event*>(event));
  }

  void synchronizeEvent(void* event) const override {
    if (event != nullptr) WaitUntil(*static_cast<Event*>(event));
  }

  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    const std::chrono::duration<double, std::milli> time = Translating(
        [&] { return TimeBetween(*static_cast<Event*>(start), *static_cast<Event*>(end)); });
    return time.count();
  }

  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace cleat::glue
