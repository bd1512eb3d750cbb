// Chooses the building blocks for an attention.
#pragma once

#include "opencl/backend.h"
#include "opencl/ops/attention_blocks.h"

namespace cleat::internal::opencl {

// All that the spec allows, in the order in which they are tried. A table's choice is first.
std::vector<AttentionBlocks> BlocksFor(const Attention& op, const Backend& backend);

// Gives the reason if it adds nothing.
std::string TryPrepare(Attention op, const AttentionBlocks& blocks, const Backend& backend,
                       Plan& plan);

}  // namespace cleat::internal::opencl
