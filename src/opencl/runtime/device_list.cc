#include "opencl/runtime/device_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/field_error.h"
#include "base/os.h"
#include "base/text.h"
#include "cleat/device.h"
#include "cleat/device_spec.pb.h"
#include "opencl/runtime/api.h"

namespace cleat::internal::opencl {
namespace {

struct Survey {
  std::vector<PhysicalDevice> devices;
  std::vector<std::string> empty_platforms;
  std::string failure;
};

// OpenCL itself tells this only of a kernel. A vendor's query may fail on its other kinds of
// device.
std::vector<int> SubgroupSizes(const cl::Device& device, const std::string& extensions) {
  const auto ask = [&](const char* extension, cl_device_info query, auto& answer) {
    return extensions.find(extension) != std::string::npos &&
           device.getInfo(query, &answer) == CL_SUCCESS;
  };
  std::vector<size_t> sizes;
  if (cl_uint width = 0;
      ask("cl_nv_device_attribute_query", CL_DEVICE_WARP_SIZE_NV, width) ||
      ask("cl_amd_device_attribute_query", CL_DEVICE_WAVEFRONT_WIDTH_AMD, width)) {
    sizes = {width};
  } else if (!ask("cl_intel_required_subgroup_size", CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizes)) {
    return {};
  }
  std::erase(sizes, size_t{0});
  std::ranges::sort(sizes);
  return {sizes.begin(), sizes.end()};
}

Vendor VendorOf(const cl::Device& device) {
  switch (InfoOf<CL_DEVICE_VENDOR_ID>(device)) {  // As on the PCI bus.
    case 0x1002:
      return Vendor::kAmd;
    case 0x8086:
      return Vendor::kIntel;
    case 0x10de:
      return Vendor::kNvidia;
    default:
      return Vendor::kOther;
  }
}

PhysicalDevice Describe(const cl::Platform& platform, const cl::Device& device) {
  const std::string extensions = InfoOf<CL_DEVICE_EXTENSIONS>(device);
  const cl_device_type type = InfoOf<CL_DEVICE_TYPE>(device);
  PhysicalDevice result;
  result.id = device();
  result.name = Trim(InfoOf<CL_DEVICE_NAME>(device));
  result.type = (type & CL_DEVICE_TYPE_GPU) != 0   ? "GPU"
                : (type & CL_DEVICE_TYPE_CPU) != 0 ? "CPU"
                                                   : "ACCELERATOR";
  result.platform = Trim(InfoOf<CL_PLATFORM_NAME>(platform));
  result.platform_version = Trim(InfoOf<CL_PLATFORM_VERSION>(platform));
  result.driver = Trim(InfoOf<CL_DRIVER_VERSION>(device));
  result.memory_bytes = InfoOf<CL_DEVICE_GLOBAL_MEM_SIZE>(device);
  result.largest_block = InfoOf<CL_DEVICE_MAX_MEM_ALLOC_SIZE>(device);
  result.compute_units = std::max<cl_uint>(InfoOf<CL_DEVICE_MAX_COMPUTE_UNITS>(device), 1);
  result.largest_group = static_cast<int64_t>(InfoOf<CL_DEVICE_MAX_WORK_GROUP_SIZE>(device));
  result.parameter_bytes = InfoOf<CL_DEVICE_MAX_PARAMETER_SIZE>(device);
  result.local_memory_bytes = static_cast<int64_t>(InfoOf<CL_DEVICE_LOCAL_MEM_SIZE>(device));
  result.subgroup_sizes = SubgroupSizes(device, extensions);
  result.shares_host_memory = InfoOf<CL_DEVICE_HOST_UNIFIED_MEMORY>(device) != 0;
  result.has_f64 = extensions.find("cl_khr_fp64") != std::string::npos;
  if (result.type != "CPU") result.vendor = VendorOf(device);
  result.has_dpas =
      extensions.find("cl_intel_subgroup_matrix_multiply_accumulate") != std::string::npos;
  result.cuts_loops = result.name.starts_with("llvmpipe");
  result.divides_exactly =
      (InfoOf<CL_DEVICE_SINGLE_FP_CONFIG>(device) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  if (extensions.find("cl_nv_device_attribute_query") != std::string::npos) {
    result.nvidia_capability =
        static_cast<int>(10 * InfoOf<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>(device) +
                         InfoOf<CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV>(device));
  }
  return result;
}

// The survey stands for the life of the process, so a passing failure must not decide it.
void TryTwice(Survey& survey, const std::function<void()>& step) {
  for (const LogLevel level : {LogLevel::kInfo, LogLevel::kWarning}) {
    try {
      return step();
    } catch (const Error& error) {
      Log(level, "an OpenCL driver did not list its devices: {}", error.what());
      if (level == LogLevel::kWarning) survey.failure = error.what();
    }
  }
}

// A device that does not answer leaves the others usable.
void AddPlatform(const cl::Platform& platform, Survey& survey) {
  std::vector<cl::Device> devices;
  TryTwice(survey, [&] {
    const cl_int status = platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    if (status != CL_DEVICE_NOT_FOUND) Check(status, "clGetDeviceIDs");
    if (devices.empty()) survey.empty_platforms.push_back(InfoOf<CL_PLATFORM_NAME>(platform));
  });
  for (const cl::Device& device : devices)
    TryTwice(survey, [&] { survey.devices.push_back(Describe(platform, device)); });
}

Survey SurveyPlatforms() {
  Survey survey;
  std::vector<cl::Platform> platforms;
  TryTwice(survey, [&] {
    const cl_int status = cl::Platform::get(&platforms);
    if (status != CL_PLATFORM_NOT_FOUND_KHR) Check(status, "clGetPlatformIDs");
  });
  for (const cl::Platform& platform : platforms) AddPlatform(platform, survey);
  const auto rank = [](const PhysicalDevice& device) {
    return device.type != "GPU" ? 2 : static_cast<int>(device.shares_host_memory);
  };
  std::stable_sort(survey.devices.begin(), survey.devices.end(),
                   [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  int index = 0;
  for (PhysicalDevice& device : survey.devices) device.index = index++;
  return survey;
}

// Once, because PoCL tells some of several threads that ask together that there are no devices.
const Survey& TheSurvey() {
  static const Survey* const kSurvey = new Survey(SurveyPlatforms());
  return *kSurvey;
}

std::string Criteria(const DeviceSpec::Opencl& wanted) {
  std::vector<std::string> parts;
  if (wanted.has_type()) parts.push_back("type " + DeviceSpec::Opencl::Type_Name(wanted.type()));
  if (wanted.has_platform()) parts.push_back(fmt::format("platform \"{}\"", wanted.platform()));
  if (wanted.has_name()) parts.push_back(fmt::format("name \"{}\"", wanted.name()));
  if (wanted.has_index()) parts.push_back(fmt::format("index {}", wanted.index()));
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

const std::vector<PhysicalDevice>& PhysicalDevices() { return TheSurvey().devices; }

std::string WhyNoDevices() {
  if (!TheSurvey().failure.empty())
    return "The OpenCL driver does not work: " + TheSurvey().failure;
  const std::vector<std::string>& platforms = TheSurvey().empty_platforms;
  return (platforms.empty()
              ? "No OpenCL driver is installed."
              : fmt::format("OpenCL ({}) has no devices.", fmt::join(platforms, ", "))) +
         AdviceOnEmptyPlatforms() +
         " Install your GPU's driver (on Debian and Ubuntu: nvidia-opencl-icd, intel-opencl-icd, "
         "mesa-opencl-icd or AMD's ROCm), or pocl-opencl-icd for OpenCL on the CPU. The device "
         "\"cpu\" needs no driver.";
}

std::string AdviceOnEmptyPlatforms() {
  std::string text;
  for (const std::string& platform : TheSurvey().empty_platforms) {
    if (platform.starts_with("Portable Computing Language")) {
      text += " PoCL has no device when it cannot create its cache folder: set POCL_CACHE_DIR.";
    } else if (platform.starts_with("rusticl")) {
      text +=
          " Mesa's rusticl lists a device only if RUSTICL_ENABLE names its driver, such as "
          "radeonsi or iris.";
    }
  }
  return text;
}

DeviceInfo Summarize(const PhysicalDevice& device) {
  DeviceInfo info;
  info.name = device.name;
  info.type = device.type;
  info.platform = device.platform;
  info.driver = device.driver;
  info.spec = fmt::format("opencl:{}", device.index);
  info.memory_bytes = device.memory_bytes;
  info.max_buffer_bytes = device.largest_block;
  info.max_work_group_size = device.largest_group;
  info.local_memory_bytes = device.local_memory_bytes;
  info.subgroup_sizes = device.subgroup_sizes;
  info.compute_units = device.compute_units;
  return info;
}

bool Matches(const PhysicalDevice& device, const DeviceSpec::Opencl& wanted) {
  const auto contains = [](const std::string& text, const std::string& part) {
    return Lowercase(text).find(Lowercase(part)) != std::string::npos;
  };
  return (wanted.type() == DeviceSpec::Opencl::ANY ||
          DeviceSpec::Opencl::Type_Name(wanted.type()) == device.type) &&
         contains(device.platform, wanted.platform()) && contains(device.name, wanted.name());
}

const PhysicalDevice& SelectDevice(const DeviceSpec& spec) {
  if (PhysicalDevices().empty()) throw Unsupported(WhyNoDevices());
  uint32_t skipped = 0;
  std::string existing = "\n  cpu       " + os::ProcessorName();
  for (const PhysicalDevice& device : PhysicalDevices()) {
    if (Matches(device, spec.opencl()) && skipped++ == spec.opencl().index()) return device;
    existing += fmt::format("\n  opencl:{}  {} (type {}, platform \"{}\")", device.index,
                            device.name, device.type, device.platform);
  }
  if (const std::string advice = AdviceOnEmptyPlatforms(); !advice.empty()) {
    existing += fmt::format("\n{}", Trim(advice));
  }
  throw FieldError("opencl", fmt::format("no device has {}. The devices here are:{}",
                                         Criteria(spec.opencl()), existing));
}

}  // namespace cleat::internal::opencl
