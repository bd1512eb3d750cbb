#pragma once

#include "tape.h"

namespace own {

// One block for all parameters, their gradients and Adam's two moments. The update is then a single
// formula over all of them.
class Arena {
 public:
  Arena(cleat::Device& device, int64_t capacity);  // In parameters' elements.

  // A new parameter of normal random numbers.
  Variable Add(const Shape& shape, double mean, double deviation);

  const std::vector<Variable>& parameters() const { return parameters_; }

  // One step of Adam, which is skipped if the batch had a label or a token out of range.
  void Update(double learning_rate);

 private:
  enum Row { kValues, kGradients, kMeans, kSquares, kRows };

  ops::View Used(Row row) const { return rows_.view.Selected(0, row).Sliced(0, 0, used_); }

  cleat::Device& device_;
  Array rows_;
  int64_t used_ = 0;
  std::vector<Variable> parameters_;
  // What changes from step to step lives on the device, since a recording freezes the host's
  // numbers.
  Array steps_;
  Array faults_seen_;
};

}  // namespace own
