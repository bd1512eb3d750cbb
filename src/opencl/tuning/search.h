#pragma once

#include <functional>

#include "opencl/tuning/findings.h"
#include "opencl/tuning/trial.h"

namespace cleat::internal::opencl {

struct SearchTask {
  std::vector<GemmProblem> problems;  // Of one class, and at least one.
  // They vary enough to rate kernels on, and the larger ones may be left out on a slow device.
  bool is_standard = false;
};

// From tiny to large, in the three layouts of training, and some ragged, flat or deep.
SearchTask StandardTask(DType operands);

// One for each class among the problems.
std::vector<SearchTask> TasksFor(const std::vector<GemmProblem>& problems);

// The combinations of the family's ladders that are well-formed.
std::vector<GemmKernel> CandidatesOf(const GemmFamily& family, DType operands);

// Times the methods in use, then the other kernels that the tables know, and then climbs from the
// best of each family. Calls `publish` after every step. No step starts once `is_over` gives true,
// but one can take seconds.
void SearchKernels(OpenclDevice& device, const SearchTask& task,
                   const std::function<bool()>& is_over,
                   const std::function<void(const Findings&)>& publish);

}  // namespace cleat::internal::opencl
