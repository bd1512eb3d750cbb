// The failures of a device that are sure to come again, and so are remembered.
#pragma once

#include "cleat/error.h"

namespace cleat::internal::opencl {

class LastingFailure : public DeviceFailure {
 public:
  using DeviceFailure::DeviceFailure;
};

// The compiler refused a program, and not for lack of memory.
class BuildFailure : public LastingFailure {
 public:
  using LastingFailure::LastingFailure;
};

// A kernel needs a larger work-group than the device gives it, which is a limit and no fault.
class GroupTooLarge : public LastingFailure {
 public:
  using LastingFailure::LastingFailure;
};

}  // namespace cleat::internal::opencl
