#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "memory/access.h"

namespace cleat::internal {

class Lane;

// One kernel, copy, library call or user's function, with its arguments bound.
struct Launch {
  std::string_view how;  // The kernel or provider. Points at a literal.
  std::function<void(Lane&)> run;
};

// What a lane takes: launches that are tracked and ordered as one.
struct Work {
  std::string name;
  Footprint footprint;
  std::vector<Launch> launches = {};
  std::shared_ptr<const std::vector<Launch>> cached_launches = nullptr;  // In their place.
  // Worth an event of its own, so that waiting on it does not wait for later work too.
  bool likely_awaited = false;
  bool stalls = false;  // Whether a launch makes the host wait for all earlier work.
};

}  // namespace cleat::internal
