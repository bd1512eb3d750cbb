// The few kernels that suit a device which nobody has tuned, and how fast they are there.
#pragma once

#include "opencl/tuning/table.h"

namespace cleat {
class DeviceSpec;
}  // namespace cleat

namespace cleat::internal::opencl {

// What the shortlists are drawn from.
const Tuning& NominalTuning(const PhysicalDevice& device);

// Nominal ratings of kernels without matrix units that suit the device's make and limits.
GemmTuning Shortlist(GemmClass type, const PhysicalDevice& device);

// Times those, CLBlast, and the kernels for matrix units if the class may use them, on a device of
// its own that is like the spec's. Leaves out what fails, and matrix units that are no faster than
// the rest. On a GPU it takes seconds.
GemmTuning RateShortlist(GemmClass type, const DeviceSpec& spec);

}  // namespace cleat::internal::opencl
