// A label or an index out of range is a fault. It is thrown only by a later wait or read, when an
// update may have been made already. The device also counts faults, so that an optimizer can learn
// of one there, in time to skip that update and without waiting.
#pragma once

#include <span>

#include "cleat/ops/view.h"

namespace cleat::ops {

// Once the work that writes `after`, such as the gradients, has ended: sets `is_clear` to whether
// the count equals `seen`, and then `seen` to the count. `seen` is i32, and both have one shape.
// When it is recorded, nothing is fused across it.
void CheckFaults(const Target& target, std::span<const View> after, const View& seen,
                 const View& is_clear);

// What the count was when a wait or read last threw. On the device it wraps round at 2^32.
uint64_t FaultsThrown(const Device& device);

}  // namespace cleat::ops
