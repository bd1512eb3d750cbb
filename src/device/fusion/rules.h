// What the passes of fusion share.
#pragma once

#include <string>

#include "device/engine.h"
#include "ir/fuse.h"

namespace cleat::internal {

struct FusionRules {
  // Whether it is an op that stays within the device's memory.
  bool IsFusable(const Step& step) const;

  // Such a step as a Map that is not empty, if it can be one.
  std::optional<Map> PlainMapOf(const Step& step) const;

  const Engine& engine;
  const IsPrivate& is_temporary;  // Nothing reads such a block after the last step.
};

// "a+b+c", from "a+b" and "b+c".
std::string JoinedName(std::string_view first, std::string_view second);

}  // namespace cleat::internal
