#pragma once

#include <bit>

#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

// How many neighbouring work-items should read adjacent memory: a GPU's widest subgroup, which
// loads together. A power of two. Speed and the order of sums depend on it, but nothing is wrong if
// the driver gives a kernel narrower subgroups.
inline int64_t CoalescedItems(const PhysicalDevice& device) {
  constexpr int64_t kSomeCacheLines = 32;
  if (device.type != "GPU" || device.subgroup_sizes.empty()) return kSomeCacheLines;
  return std::bit_floor(static_cast<unsigned>(device.subgroup_sizes.back()));
}

}  // namespace cleat::internal::opencl
