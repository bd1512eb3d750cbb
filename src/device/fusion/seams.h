// Fusion across a temporary that is put together from pieces, as a concatenation is, or the
// gradient of a slice, or the rotated halves of a rotary embedding.
//
// A Map that reads such a temporary becomes one Map for each piece, which computes that piece
// itself. Its own result is then in pieces too. The Maps that wrote the pieces stay, but are dead
// unless something else reads them. Likewise, a Map that adds to a slice of a temporary computes
// that slice itself.
#pragma once

#include <vector>

#include "device/fusion/rules.h"

namespace cleat::internal {

std::vector<Step> SplitAtSeams(std::vector<Step> steps, const FusionRules& rules);

}  // namespace cleat::internal
