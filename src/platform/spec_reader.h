#pragma once

#include <string_view>

#include "base/message_reader.h"
#include "cleat/device_spec.pb.h"

namespace cleat::internal {

// A valid spec, and where it came from.
struct LocatedSpec {
  DeviceSpec spec;
  MessageOrigin origin;
};

// Takes all that OpenDevice does. "auto" becomes the spec of the device that it chooses.
LocatedSpec ReadSpec(std::string_view text);

}  // namespace cleat::internal
