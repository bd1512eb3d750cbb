// PyTorch's generators, each of which is a seed and a count of draws.
#pragma once

#include <ATen/core/Generator.h>

#include <functional>
#include <optional>

namespace cleat::glue {

at::Generator NewGenerator(c10::DeviceIndex index);
const at::Generator& DefaultGenerator(c10::DeviceIndex index);
void SeedDefaultGenerators(uint64_t seed);  // Also those of devices that are yet to be found.

// Runs `draw`, which calls one random op on the current device, with the numbers of `generator`, or
// else of the default one.
void DrawFrom(const std::optional<at::Generator>& generator, const std::function<void()>& draw);

// A generator for the CPU, whose seed counts as one draw.
at::Generator HostGeneratorFrom(const std::optional<at::Generator>& generator);

}  // namespace cleat::glue
