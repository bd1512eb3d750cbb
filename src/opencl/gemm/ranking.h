#pragma once

#include "opencl/tuning/table.h"

namespace cleat::internal::opencl {

// The methods that fit the device, in the order to try them: what was measured on this very
// problem, what the tables predict, and then what suits a device that nobody has measured. There
// the tensor cores come first, and CLBlast comes before our portable kernels.
std::vector<GemmMethod> RankMethods(const GemmProblem& problem, const Tuning& own,
                                    const PhysicalDevice& device);

}  // namespace cleat::internal::opencl
