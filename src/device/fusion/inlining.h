// Moves the Map that makes a temporary into each op that reads it, where that saves memory traffic:
//
// - A widening conversion, a mask or a one-hot is computed again by each of its readers.
// - What is read in separate parts is computed in those parts.
// - A sum or a softmax takes in the Map before it, which would otherwise join an earlier op and
//   still have to be stored.
#pragma once

#include <vector>

#include "device/fusion/rules.h"

namespace cleat::internal {

// No step may be dead.
std::vector<Step> InlineTemporaries(std::vector<Step> steps, const FusionRules& rules);

}  // namespace cleat::internal
