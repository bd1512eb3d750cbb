#pragma once

#include <filesystem>
#include <functional>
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

// Reads `spec` as above, and lets `adjust` change it before the device is opened.
std::shared_ptr<Device> OpenDevice(std::string_view spec,
                                   const std::function<void(DeviceSpec&)>& adjust);

// For a spec that is part of a file of your own, as a job's is. Takes its relative paths from that
// file's folder, and throws InvalidArgument if a setting is wrong. It need not name a device.
void ResolveSpec(DeviceSpec& spec, const std::filesystem::path& file);

// The OpenCL devices that a spec matches, from its `index` on, so the first is the one that it
// opens. They are not opened, so their precisions, providers and notes are empty.
std::vector<DeviceInfo> MatchingDevices(const DeviceSpec& spec);

// The threads that CppCPU takes unless its spec says, when so many processes share the same cores.
int DefaultCpuThreads(int processes = 1);

// CppCPU, then the OpenCL devices: discrete GPUs, integrated ones, and the rest.
std::vector<DeviceInfo> ListDevices();

}  // namespace cleat
