#pragma once

#include <functional>

#include "cleat/opencl_device.h"
#include "progress.h"
#include "tune/findings.h"

namespace cleat::command {

struct SearchOptions {
  std::vector<GemmProblem> problems;  // Of one class.
  // They vary enough to rate kernels on, and the larger ones may be left out on a slow device.
  bool are_standard = false;
  Clock::time_point deadline;  // No step starts after it, but one can take seconds.
};

// Times the methods in use, then the other kernels that the tables know, and then climbs from the
// best of each family. Calls `publish` after every step.
void SearchKernels(OpenclDevice& device, const SearchOptions& options,
                   const std::function<void(const Findings&)>& publish);

}  // namespace cleat::command
