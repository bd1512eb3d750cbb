// An op that cleat has no kernel for runs on PyTorch's CPU, on copies of its tensors.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace cleat::glue {

// Replaces the arguments on the stack by the results. `why` is for the user.
void FallBack(const c10::OperatorHandle& op, c10::Stack& stack, std::string_view why);

// Counts a call that goes through the CPU, and tells of the first. Throws if those are forbidden.
void NoteFallback(const std::string& name, std::string_view why);

}  // namespace cleat::glue
