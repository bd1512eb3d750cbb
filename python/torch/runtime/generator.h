// PyTorch's generators, each of which is a seed and a count of draws.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace cleat::glue {

at::Generator NewGenerator(c10::DeviceIndex index);
const at::Generator& DefaultGenerator(c10::DeviceIndex index);
void SeedDefaultGenerators(uint64_t seed);  // Also those of devices that are yet to be found.

// While it lives, this thread's random ops draw from `generator`, or else from the default one.
class DrawingFrom {
 public:
  // No op draws more than once.
  explicit DrawingFrom(const std::optional<at::Generator>& generator, uint64_t draws = 1);
  DrawingFrom(const DrawingFrom&) = delete;
  DrawingFrom& operator=(const DrawingFrom&) = delete;
  ~DrawingFrom();
};

// A generator for the CPU, whose seed counts as one draw.
at::Generator HostGeneratorFrom(const std::optional<at::Generator>& generator);

}  // namespace cleat::glue
