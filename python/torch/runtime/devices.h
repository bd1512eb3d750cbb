// Which of cleat's devices and streams PyTorch's numbers stand for.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <optional>

#include "cleat/device.h"
#include "cleat/error.h"
#include "cleat/stream.h"

namespace cleat::glue {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

// The first call of any of these looks for devices, which starts OpenCL.
c10::DeviceIndex DeviceCount();
const std::shared_ptr<Device>& SharedDeviceAt(c10::DeviceIndex index);
inline Device& DeviceAt(c10::DeviceIndex index) { return *SharedDeviceAt(index); }

c10::DeviceIndex& CurrentIndex();  // This thread's.
inline c10::DeviceIndex IndexOrCurrent(c10::DeviceIndex index) {
  return index >= 0 ? index : CurrentIndex();
}

c10::StreamId& CurrentStreamId(c10::DeviceIndex index);  // This thread's. 0 is the default stream.
c10::StreamId NextPooledStreamId(c10::DeviceIndex index);

// While it lives, this thread allocates on that device, and submits to one of its streams.
class OnDevice {
 public:
  explicit OnDevice(c10::DeviceIndex index) : OnDevice(index, CurrentStreamId(index)) {}
  OnDevice(c10::DeviceIndex index, c10::StreamId stream);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { CurrentIndex() = outer_; }

  Device& device() const { return device_; }

 private:
  Device& device_;
  c10::DeviceIndex outer_;
  std::optional<StreamScope> scope_;
};

// fn(), with cleat's errors thrown as the classes that PyTorch's users catch.
template <typename Fn>
auto Translating(const Fn& fn) {
  try {
    return fn();
  } catch (const OutOfMemory& error) {
    // accelerate knows such an error by these words.
    C10_THROW_ERROR(OutOfMemoryError, c10::str("cleat is out of memory. ", error.what()));
  } catch (const OutOfRange& error) {
    C10_THROW_ERROR(IndexError, error.what());
  }
}

}  // namespace cleat::glue
