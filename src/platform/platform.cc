#include "cleat/platform.h"

#include "cleat/cpp_cpu.h"
#include "cleat/opencl_device.h"
#include "device/parallel.h"
#include "device/spec.h"
#include "opencl/runtime/device_list.h"
#include "platform/spec_reader.h"

namespace cleat {

std::shared_ptr<Device> OpenDevice(std::string_view spec) {
  return OpenDevice(spec, [](DeviceSpec& /*as_read*/) {});
}

std::shared_ptr<Device> OpenDevice(std::string_view spec,
                                   const std::function<void(DeviceSpec&)>& adjust) {
  internal::LocatedSpec located = internal::ReadSpec(spec);
  adjust(located.spec);
  return located.origin.Locate([&] { return OpenDevice(located.spec); });
}

std::shared_ptr<Device> OpenDevice(const DeviceSpec& spec) {
  if (spec.has_opencl()) return std::make_shared<OpenclDevice>(spec);
  return std::make_shared<CppCPU>(spec);
}

void ResolveSpec(DeviceSpec& spec, const std::filesystem::path& file) {
  DeviceSpec with_backend = spec;
  if (spec.backend_case() == DeviceSpec::BACKEND_NOT_SET) with_backend.mutable_cpu();
  internal::ValidateSpec(with_backend);
  internal::ResolvePaths(spec, file);
}

std::vector<DeviceInfo> MatchingDevices(const DeviceSpec& spec) {
  if (!spec.has_opencl()) return {};
  std::vector<DeviceInfo> devices;
  uint32_t matches = 0;
  for (const internal::opencl::PhysicalDevice& device : internal::opencl::PhysicalDevices()) {
    if (Matches(device, spec.opencl()) && matches++ >= spec.opencl().index())
      devices.push_back(Summarize(device));
  }
  return devices;
}

int DefaultCpuThreads(int processes) {
  internal::Require(processes >= 1, "DefaultCpuThreads: processes must be at least 1, got {}",
                    processes);
  return internal::DefaultThreads(processes);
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
