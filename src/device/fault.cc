#include "device/fault.h"

#include <fmt/core.h>

namespace cleat::internal {

InvalidArgument ToError(const Fault& fault) {
  if (fault.kind == Fault::kRowIndex) {
    return InvalidArgument(
        fmt::format("CopyRows: row indices must be in [0, {}), got {} at position {}", fault.limit,
                    fault.value, fault.position));
  }
  if (fault.kind == Fault::kIndex) {
    return InvalidArgument(fmt::format(
        "Gather, Take or ScatterAdd: indices must be in [{}, {}), got {} for element {}",
        -fault.limit, fault.limit, fault.value, fault.position));
  }
  return InvalidArgument(fmt::format("CrossEntropy: labels must be in [0, {}), got {} in row {}",
                                     fault.limit, fault.value, fault.position));
}

}  // namespace cleat::internal
