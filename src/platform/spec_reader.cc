#include "platform/spec_reader.h"

#include <charconv>
#include <filesystem>
#include <optional>

#include "base/os.h"
#include "base/text.h"
#include "cleat/opencl_device.h"
#include "device/engine.h"
#include "device/spec.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal {
namespace {

DeviceSpec CpuSpec() {
  DeviceSpec spec;
  spec.mutable_cpu();
  return spec;
}

DeviceSpec OpenclSpec(uint32_t index) {
  DeviceSpec spec;
  spec.mutable_opencl()->set_index(index);
  return spec;
}

// A driver can list a GPU that it cannot open, copy to or build our kernels for.
void TryOut(const DeviceSpec& spec) {
  OpenclDevice device(spec);
  Engine& engine = Engine::Of(device);
  const BlockHandle block = engine.NewBlock(sizeof(float), Place::kDevice);
  const View number = View::Packed(block.get(), DType::kF32, {1});
  float value = 1;
  engine.Upload("auto", number, &value, DType::kF32);
  Map add{Formula("auto", DType::kF32, number.shape)};
  add.Store(number, add.formula.Input(number) + 1);
  engine.Run({std::move(add)});
  engine.Download("auto", &value, DType::kF32, number);
  Require<DeviceFailure>(value == 2, "its kernel made {} of 1 + 1", value);
}

DeviceSpec ChooseAutomatically() {
  std::string reason =
      opencl::PhysicalDevices().empty() ? "there is no OpenCL device" : "no OpenCL device is a GPU";
  for (const opencl::PhysicalDevice& device : opencl::PhysicalDevices()) {
    if (device.type != "GPU") continue;
    try {
      TryOut(OpenclSpec(device.index));
      Log(LogLevel::kInfo, "auto chose {}, the first GPU that works", device.name);
      // GPUs come first, so the type changes nothing, except for ranks that take the next match.
      DeviceSpec spec = OpenclSpec(device.index);
      spec.mutable_opencl()->set_type(DeviceSpec::Opencl::GPU);
      return spec;
    } catch (const Error& error) {
      Log(LogLevel::kWarning, "auto passed over {}: {}", device.name, error.what());
      reason = "no GPU works";
    }
  }
  Log(LogLevel::kInfo, "auto chose the CPU, because {}.{}", reason,
      opencl::AdviceOnEmptyPlatforms());
  return CpuSpec();
}

std::optional<DeviceSpec> FromShortName(const std::string& name) {
  constexpr std::string_view kIndexed = "opencl:";
  if (name == "auto") return ChooseAutomatically();
  if (name == "cpu") return CpuSpec();
  if (name == "opencl") return OpenclSpec(0);
  if (name == "gpu") {
    DeviceSpec spec;
    spec.mutable_opencl()->set_type(DeviceSpec::Opencl::GPU);
    return spec;
  }
  if (!name.starts_with(kIndexed)) return std::nullopt;
  uint32_t index = 0;
  const char* end = name.data() + name.size();
  const auto [rest, error] = std::from_chars(name.data() + kIndexed.size(), end, index);
  if (error != std::errc() || rest != end) return std::nullopt;
  return OpenclSpec(index);
}

LocatedSpec ReadNamedSpec(std::string_view text, std::string name) {
  if (auto spec = FromShortName(Lowercase(Trim(text)))) return {*std::move(spec), {}};
  LocatedSpec result;
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) {
    result.origin = ReadMessageFile(text, result.spec);
    ResolvePaths(result.spec, text);
  } else {
    Require(text.find_first_of("{<") != std::string_view::npos,
            "The {} \"{}\" is not auto, cpu, gpu, opencl, opencl:N, an existing file, or spec text "
            "such as \"cpu {{ threads: 2 }}\"",
            name, text.substr(0, 200));
    result.origin = ReadMessage(text, std::move(name), result.spec);
  }
  result.origin.Locate([&] { ValidateSpec(result.spec); });
  return result;
}

}  // namespace

LocatedSpec ReadSpec(std::string_view text) {
  if (!Trim(text).empty()) return ReadNamedSpec(text, "device spec");
  const std::string fallback = os::Environment("CLEAT_DEVICE");
  return ReadNamedSpec(Trim(fallback).empty() ? "auto" : fallback, "CLEAT_DEVICE");
}

}  // namespace cleat::internal
