#include "device/fault.h"

#include <fmt/format.h>

namespace cleat::internal {

OutOfRange ToError(const Fault& fault) {
  if (fault.kind == Fault::kRowIndex) {
    return OutOfRange(fmt::format("CopyRows: row indices must be in [0, {}), got {} at position {}",
                                  fault.limit, fault.value, fault.position));
  }
  if (fault.kind == Fault::kToken) {
    return OutOfRange(
        fmt::format("Embed: indices must be in [0, {}), got {}", fault.limit, fault.value));
  }
  if (fault.kind == Fault::kIndex) {
    return OutOfRange(fmt::format(
        "Gather, Take or ScatterAdd: indices must be in [{}, {}), got {} for element {}",
        -fault.limit, fault.limit, fault.value, fault.position));
  }
  return OutOfRange(fmt::format("CrossEntropy: labels must be in [0, {}), got {} in row {}",
                                fault.limit, fault.value, fault.position));
}

}  // namespace cleat::internal
