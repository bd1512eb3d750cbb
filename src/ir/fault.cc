#include "ir/fault.h"

#include <fmt/format.h>

namespace cleat::internal {

OutOfRange ToError(const Fault& fault) {
  if (fault.kind == Fault::kRowIndex) {
    return OutOfRange(fmt::format("CopyRows: row indices must be in [0, {}), got {} at position {}",
                                  fault.limit, fault.value, fault.position));
  }
  if (fault.kind == Fault::kPosition || fault.kind == Fault::kIndex) {
    return OutOfRange(fmt::format(
        "A gather or scatter: indices must be in [{}, {}), got {} for element {}",
        fault.kind == Fault::kIndex ? -fault.limit : 0, fault.limit, fault.value, fault.position));
  }
  if (fault.kind == Fault::kWeights) {
    return OutOfRange(fmt::format(
        "Multinomial: weights must be finite, not negative and not all 0, unlike those of row {}",
        fault.position));
  }
  return OutOfRange(fmt::format("CrossEntropy: labels must be in [0, {}), got {} in row {}",
                                fault.limit, fault.value, fault.position));
}

}  // namespace cleat::internal
