// Gives attention's matrices the layout that a backend wants.
#pragma once

#include <functional>

#include "device/plan.h"

namespace cleat::internal {

// Calls attend(op) with matrices of type `dtype` whose rows are adjacent elements, start and end on
// multiples of `granule`, and lie less than 2^23 apart. Others go by way of copies, which zeros
// make longer if need be.
void LowerAttention(Attention op, DType dtype, int64_t granule, Plan& plan,
                    const std::function<void(const Attention&)>& attend);

// For one query, as in decoding, gives the heads that share keys as the queries of one head, so
// that those are read once. Other ops stay as they are.
Attention WithSharersAsQueries(Attention op);

}  // namespace cleat::internal
