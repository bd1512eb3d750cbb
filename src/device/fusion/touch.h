// Which bytes a recorded step reads and writes. Unlike the ordering of blocks, this tells their
// parts apart, so that steps can be moved past each other.
#pragma once

#include <vector>

#include "ir/view.h"
#include "memory/access.h"

namespace cleat::internal {

struct Step;

struct Touch {
  const BlockImpl* block;
  int64_t begin;
  int64_t end;
  Access access;
};

Touch TouchOf(const View& view, Access access);
std::vector<Touch> TouchesOf(const Step& step);

// Whether either writes a byte of the other's or, unless `only_conflicts`, both read more than a
// scalar in one place.
bool Meet(const std::vector<Touch>& first, const std::vector<Touch>& second, bool only_conflicts);

}  // namespace cleat::internal
