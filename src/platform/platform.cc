#include "cleat/platform.h"

#include "cleat/cpp_cpu.h"
#include "cleat/opencl_device.h"
#include "opencl/runtime/device_list.h"
#include "platform/spec_reader.h"

namespace cleat {

std::shared_ptr<Device> OpenDevice(std::string_view spec) {
  const internal::LocatedSpec located = internal::ReadSpec(spec);
  return located.origin.Locate([&] { return OpenDevice(located.spec); });
}

std::shared_ptr<Device> OpenDevice(const DeviceSpec& spec) {
  if (spec.has_opencl()) return std::make_shared<OpenclDevice>(spec);
  return std::make_shared<CppCPU>(spec);
}

std::vector<DeviceInfo> ListDevices() {
  std::vector<DeviceInfo> devices = {CppCPU().info()};
  for (const internal::opencl::PhysicalDevice& device : internal::opencl::PhysicalDevices()) {
    DeviceInfo info = Summarize(device);
    try {
      info = OpenDevice(info.spec)->info();
    } catch (const Error& error) {
      info.notes.push_back(std::string("cannot be opened: ") + error.what());
    }
    devices.push_back(std::move(info));
  }
  return devices;
}

}  // namespace cleat
