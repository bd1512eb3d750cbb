// Divides a convolution between threads, by images or their rows, and by channels.
#pragma once

#include <functional>

#include "device/plan.h"

namespace cleat::internal::cpu {

// Calls `add` with up to `threads` smaller ops, and runs what it adds side by side. The op is not
// empty. How it is divided depends on its shapes and `threads` alone.
void AddInShares(std::string_view how, const Conv& op, int threads, Plan& plan,
                 const std::function<void(const Conv&)>& add);

}  // namespace cleat::internal::cpu
