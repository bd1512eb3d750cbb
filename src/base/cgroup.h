#pragma once

#include <cstdint>
#include <filesystem>

namespace cleat::internal {

// The tightest limits of a process's control groups and those above them, in either version.
struct CgroupLimits {
  static CgroupLimits OfThisProcess() { return Read("/proc/self/cgroup", "/sys/fs/cgroup"); }
  static CgroupLimits Read(const std::filesystem::path& membership,
                           const std::filesystem::path& mounts);

  uint64_t memory_bytes = UINT64_MAX;
  uint64_t cores = UINT64_MAX;  // The quota of processor time, rounded up.
};

}  // namespace cleat::internal
