#pragma once

#include <memory>
#include <vector>

#include "cleat/tensor.h"

namespace cleat {

// A label or index out of range is thrown only by a later wait, when an update may have been made
// already. With one of these, an optimizer learns of it on the device, in time to skip that update.
class FaultWatch {
 public:
  explicit FaultWatch(const std::shared_ptr<Device>& device);

  // A bool scalar that is false if work on the device has met such a value since the last call. One
  // that was thrown before the work on the gradients of these leaves began does not count. It does
  // not wait. When it is recorded, nothing is fused across it.
  Tensor IsClear(const std::vector<Tensor>& leaves);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace cleat
