// What the tuner times.
#pragma once

#include "opencl/tuning/trial.h"

namespace cleat::internal::opencl {

// Of one class. It has either Gemms or attentions, whose views need no block.
struct SearchTask {
  std::vector<TrialShape> gemms = {};
  std::vector<Attention> attentions = {};
  // They vary enough to rate kernels on, and the larger ones may be left out on a slow device.
  bool is_standard = false;
  double share = 1;  // Of the time, beside the other tasks' shares.
};

// For matmuls, convolutions and attentions of any shape.
std::vector<SearchTask> StandardTasks(DType operands, const OpenclDevice& device);

// Whether tuning can change how such an op runs.
bool IsTunable(const Op& op);

// One for each class among those ops, whose views need no block. A convolution for which there is
// no memory gets a line in `rejections` instead.
std::vector<SearchTask> TasksFor(const std::vector<Op>& ops, OpenclDevice& device,
                                 std::vector<std::string>& rejections);

}  // namespace cleat::internal::opencl
