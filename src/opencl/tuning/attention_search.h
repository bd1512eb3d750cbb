#pragma once

#include "opencl/tuning/search.h"

namespace cleat::internal::opencl {

// As SearchKernels, for a task of attentions. Each takes a turn with its next kernel, starting with
// the one in use.
void SearchAttentionKernels(OpenclDevice& device, const SearchTask& task,
                            const std::function<bool()>& is_over,
                            const std::function<void(const Findings&)>& publish);

}  // namespace cleat::internal::opencl
