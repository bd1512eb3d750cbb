// Builds, checks and launches cl/ops/attention.cl over one kind of building blocks.
#pragma once

#include <string>

#include "opencl/gemm/family.h"

namespace cleat::internal::opencl {

// For an op from LowerAttention. If the kernels fail their check, it adds nothing and says why.
std::string TryAddKernels(const Attention& lowered, const AttentionBlocks& blocks,
                          const Backend& backend, Plan& plan);

}  // namespace cleat::internal::opencl
