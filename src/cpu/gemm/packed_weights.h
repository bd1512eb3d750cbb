// With few rows, a matmul spends much of its time on packing B. If B is weights that do not
// change, as in inference, one packed copy can serve every matmul.
#pragma once

#include <functional>

#include "ir/view.h"

namespace cleat::internal::cpu {

// The copy of `weights`, which `pack` makes in `bytes` the second time that they are seen
// unchanged. Null until then, if they could change unnoticed, or if all copies together would pass
// `limit`. A copy goes with the weights' block. Call this from work that reads them.
std::shared_ptr<const Memory> PackedWeights(const View& weights, size_t bytes, size_t limit,
                                            const std::function<void(std::byte*)>& pack);

}  // namespace cleat::internal::cpu
