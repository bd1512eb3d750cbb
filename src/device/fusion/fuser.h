// Rewrites the steps of a sequence, or a window of deferred ops, as fewer steps with the same
// results.
//
// First, Maps are split at the seams of temporaries (seams.h), ops whose results nobody reads are
// dropped, and some Maps move into their readers (inlining.h).
//
// Then each op looks back for one that it shares memory with, however much lies between. The two
// can become one (ir/fuse.h) if either can move to the other without crossing an access that
// conflicts with its own. The result then looks further back. At the end, Maps with one formula
// become a MapBatch, and small steps share launches (sharing.h).
#pragma once

#include <span>
#include <vector>

#include "device/engine.h"
#include "ir/fuse.h"

namespace cleat::internal {

// A step of the result that has an op holds no block, so `steps` must outlive it. Nothing
// reads a temporary after the last step.
std::vector<Step> FuseSteps(std::span<const Step> steps, const Engine& engine,
                            const IsPrivate& is_temporary);

}  // namespace cleat::internal
