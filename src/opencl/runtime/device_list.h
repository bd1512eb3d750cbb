// The OpenCL devices of this machine, and which of them a spec means.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fork.h"

struct _cl_device_id;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat {
class DeviceSpec;
class DeviceSpec_Opencl;
struct DeviceInfo;
}  // namespace cleat

namespace cleat::internal::opencl {

// Values of nvidia_capability.
inline constexpr int kAmpere = 80;
inline constexpr int kHopper = 90;

// A CPU counts as kOther, whoever made it.
enum class Vendor { kOther, kAmd, kIntel, kNvidia };

struct PhysicalDevice {
  // An Intel GPU gives a work-item at most 128, where others give it 256.
  bool has_few_registers() const { return vendor == Vendor::kIntel; }

  _cl_device_id* id = nullptr;
  int index = 0;  // N in "opencl:N".
  std::string name;
  std::string type;  // "GPU", "CPU" or "ACCELERATOR"
  std::string platform;
  std::string platform_version;
  std::string driver;
  uint64_t memory_bytes = 0;
  uint64_t largest_block = 0;
  int64_t compute_units = 0;
  int64_t largest_group = 0;
  int64_t local_memory_bytes = 0;
  size_t parameter_bytes = 0;       // Of all of a kernel's arguments together.
  std::vector<int> subgroup_sizes;  // Ascending; empty if the driver does not say.
  int nvidia_capability = 0;        // 90 for 9.0; 0 for other vendors.
  Vendor vendor = Vendor::kOther;
  ForkWatch fork;  // From when the driver was loaded.
  bool shares_host_memory = false;
  bool has_f64 = false;
  bool has_dpas = false;         // Intel's matrix instruction.
  bool cuts_loops = false;       // See loop_watch.h.
  bool divides_exactly = false;  // Can round f32 division and square roots correctly.
};

// Discrete GPUs, then integrated ones, then the rest. Empty if there is no driver.
const std::vector<PhysicalDevice>& PhysicalDevices();

// Why PhysicalDevices() is empty, and what to do about it.
std::string WhyNoDevices();

// Why installed drivers may have listed no device, in sentences that each follow a space.
std::string AdviceOnEmptyPlatforms();

// What can be said without opening the device.
DeviceInfo Summarize(const PhysicalDevice& device);

// Ignores the index.
bool Matches(const PhysicalDevice& device, const DeviceSpec_Opencl& wanted);

// Throws Unsupported if there are no devices, and FieldError, listing them, if none matches.
const PhysicalDevice& SelectDevice(const DeviceSpec& spec);

}  // namespace cleat::internal::opencl
