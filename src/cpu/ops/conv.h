#pragma once

#include "cleat/device_spec.pb.h"
#include "device/plan.h"

namespace cleat::internal::cpu {

// What the spec's provider cannot do goes to the other.
void PrepareConv(const Conv& op, const DeviceSpec::Cpu& spec, Plan& plan);

}  // namespace cleat::internal::cpu
