#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "cleat/device.h"

namespace cleat {

// Opens the device that `spec` names, which is one of:
//   "auto"                the first GPU that works, else the CPU; the log says why
//   "cpu"                 CppCPU
//   "gpu"                 the first OpenCL GPU
//   "opencl", "opencl:N"  the first OpenCL device, or the one at N in ListDevices' order
//   a DeviceSpec, in text format or JSON, or the path of a file that holds one
//   empty                 whatever CLEAT_DEVICE holds, else "auto"
// Throws InvalidArgument with file, line and cause for a wrong spec, or with the devices that exist
// if it matches none. Throws Unsupported if it asks for OpenCL and there is no driver.
std::shared_ptr<Device> OpenDevice(std::string_view spec = {});
std::shared_ptr<Device> OpenDevice(const DeviceSpec& spec);

// CppCPU, then the OpenCL devices: discrete GPUs, integrated ones, and the rest.
std::vector<DeviceInfo> ListDevices();

}  // namespace cleat
