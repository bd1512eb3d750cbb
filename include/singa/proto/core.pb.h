// The names that SINGA generates from its core.proto, as far as its device interface uses them.
#pragma once

#include "cleat/device.h"

namespace singa {

using cleat::CopyDirection;
using cleat::kDeviceToDevice;
using cleat::kDeviceToHost;
using cleat::kHostToDevice;
using cleat::kHostToHost;

}  // namespace singa
