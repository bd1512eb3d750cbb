// nn's own check, since it may include public headers only.
#pragma once

#include <fmt/format.h>

#include <utility>

#include "cleat/error.h"

namespace cleat::nn {

template <typename... Args>
void Require(bool ok, fmt::format_string<Args...> format, Args&&... args) {
  if (!ok) throw InvalidArgument(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cleat::nn
