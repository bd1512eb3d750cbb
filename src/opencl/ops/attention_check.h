#pragma once

#include <functional>

#include "opencl/programs/known_case.h"

namespace cleat::internal::opencl {

// Any kernel's tile holds so many. The backward pass has a more exact variant for them.
inline constexpr int64_t kFewKeys = 32;

// Has `run` do a small op with the types, the head, the kind of mask and the direction of
// `lowered`, and a few more rows than `tile_rows`, on the service queue. Throws LastingFailure if
// the results are not those of plain loops.
void CheckAttention(const Attention& lowered, int64_t tile_rows, const Backend& backend,
                    const std::function<void(const Attention&)>& run);

}  // namespace cleat::internal::opencl
