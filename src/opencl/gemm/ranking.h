#pragma once

#include "opencl/tuning/table.h"

namespace cleat::internal::opencl {

// The methods that fit the device, in the order to try them: what was measured on this very
// problem, what the user's table and then the standing one predict, and then what suits any device.
// There NVIDIA's tensor cores come first, then CLBlast, our portable kernels, and other matrix
// units.
std::vector<GemmMethod> RankMethods(const GemmProblem& problem, const Tuning& own,
                                    const Tuning& standing, const PhysicalDevice& device);

// Of the attentions with such heads and in this direction, that with the nearest lengths, if they
// are near. Few queries have kernels of their own.
std::optional<AttentionKernel> NearestMeasured(const Attention& op, const GemmTuning& tuning);

}  // namespace cleat::internal::opencl
