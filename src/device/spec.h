#pragma once

#include <cstdint>
#include <filesystem>

#include "cleat/device_spec.pb.h"

namespace cleat::internal {

inline constexpr unsigned kSpecVersion = 1;

// Throws FieldError.
void ValidateSpec(const DeviceSpec& spec);

// For a spec that was read from `file`, to whose folder its paths are relative.
void ResolvePaths(DeviceSpec& spec, const std::filesystem::path& file);

// What a backend tells Device about itself.
struct DeviceSetup {
  int id = -1;
  DeviceSpec spec;  // Valid, with the backend's own defaults filled in.
  uint64_t memory_bytes = 0;
  uint64_t largest_block = 0;
  // Shared by the devices that can reach each other's kDevice blocks. Null if the host can.
  const void* address_space = nullptr;
  bool gains_by_deferral = false;  // What the spec's AUTO comes to.
};

}  // namespace cleat::internal
