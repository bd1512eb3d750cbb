#include "device/fault.h"

#include <fmt/core.h>

namespace cleat::internal {

InvalidArgument ToError(const Fault& fault) {
  return InvalidArgument(fmt::format("CrossEntropy: labels must be in [0, {}), got {} in row {}",
                                     fault.limit, fault.value, fault.position));
}

}  // namespace cleat::internal
