#pragma once

#include <functional>
#include <string_view>

#include "memory/access.h"

namespace cleat::internal {

class Engine;
class Lane;

// For `check_access`, inside a launch. A user's code can write through a handle or a pointer
// unseen, so this compares the blocks that are only read before and after `run`. Throws
// InvalidArgument if one has changed.
void RunCheckingReads(std::string_view name, const Footprint& footprint, Engine& engine, Lane& lane,
                      const std::function<void()>& run);

}  // namespace cleat::internal
