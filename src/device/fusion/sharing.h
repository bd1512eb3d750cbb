// Lets steps that do not depend on each other share a launch, where they would be little else. That
// is most of the time in decoding a token.
#pragma once

#include <vector>

#include "device/fusion/rules.h"

namespace cleat::internal {

// Makes GemmBatches, and then MapBundles of the small Maps that lie side by side. The CPU has no
// launches to save, so its steps stay as they are.
std::vector<Step> ShareLaunches(std::vector<Step> steps, const FusionRules& rules);

}  // namespace cleat::internal
