#pragma once

#include <memory>
#include <vector>

#include "cleat/tensor.h"

namespace cleat {

// A label or index out of range is thrown only by a later wait, when an update may have been made
// already. With one of these, an optimizer learns of it on the device, in time to skip that update.
class FaultWatch {
 public:
  // For these leaves, which share a device. There is at least one.
  explicit FaultWatch(const std::vector<Tensor>& leaves);

  // Finds out whether work on the device has met such a value since the last call. One that was
  // thrown before the work on the leaves' gradients began does not count. It does not wait. When it
  // is recorded, nothing is fused across it.
  void Check();

  // False if that was so. It has the same bool for each leaf, to go with other vectors over them.
  const Tensor& is_clear() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace cleat
