#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "base/arithmetic.h"

namespace cleat::internal {
namespace {

namespace fs = std::filesystem;

// Up to the first that is no limit: "max" in version 2, and -1 in version 1.
std::vector<int64_t> NumbersIn(std::initializer_list<fs::path> paths) {
  std::vector<int64_t> numbers;
  for (const fs::path& path : paths) {
    std::ifstream file(path);
    for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  }
  return numbers;
}

void Tighten(CgroupLimits& limits, const fs::path& group) {
  for (const int64_t bytes : NumbersIn({group / "memory.max", group / "memory.limit_in_bytes"})) {
    limits.memory_bytes = std::min<uint64_t>(limits.memory_bytes, bytes);
  }
  const std::vector<int64_t> time =
      NumbersIn({group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"});
  if (time.size() == 2) limits.cores = std::min<uint64_t>(limits.cores, CeilDiv(time[0], time[1]));
}

}  // namespace

CgroupLimits CgroupLimits::Read(const fs::path& membership, const fs::path& mounts) {
  CgroupLimits limits;
  std::ifstream file(membership);
  std::string number;
  std::string controllers;  // Empty in version 2.
  std::string path;
  while (getline(file, number, ':') && getline(file, controllers, ':') && getline(file, path)) {
    // A container may see its own group at the top, whatever the path says.
    fs::path group = mounts / controllers;
    Tighten(limits, group);
    for (const fs::path& name : fs::path(path).relative_path()) Tighten(limits, group /= name);
  }
  return limits;
}

}  // namespace cleat::internal
