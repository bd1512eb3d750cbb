// At exit, a driver's statics can be destroyed before a user's global device, and while its threads
// still run queued work. So all queues are finished as exit begins, and nothing is released after.
#pragma once

#include <memory>

#include "device/lane.h"

namespace cleat::internal::opencl {

void FinishAtExit(const std::shared_ptr<Lane>& lane);

bool IsExiting();

// For destructors: makes opencl.hpp's wrappers forget their objects if the process is exiting.
template <typename... Wrappers>
void AbandonIfExiting(Wrappers&... wrappers) {
  if (IsExiting()) ((wrappers() = nullptr), ...);
}

}  // namespace cleat::internal::opencl
