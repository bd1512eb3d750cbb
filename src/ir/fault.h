#pragma once

#include <cstdint>

#include "cleat/error.h"

namespace cleat::internal {

// A wrong value that an op found in its data as it ran. cl/programs/fault.cl repeats the layout.
struct Fault {
  enum Kind : int32_t { kNone, kLabel, kRowIndex, kIndex, kPosition, kWeights };

  Kind kind = kNone;
  int64_t position = 0;
  int64_t value = 0;
  int64_t limit = 0;
};

OutOfRange ToError(const Fault& fault);

}  // namespace cleat::internal
