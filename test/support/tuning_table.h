#pragma once

#include <string>

#include "cleat/device.h"

namespace cleat::test {

// The text of a tuning table for the device, around these `gemm` entries.
inline std::string TableFor(const DeviceInfo& info, const std::string& entries) {
  return "version: 1\n" + entries + "\ndevice: \"" + info.name + "\"\ndriver: \"" + info.platform +
         " " + info.driver + "\"\n";
}

// An entry by which every matmul of a class, such as "operands: F32", takes this one kernel.
inline std::string OnlyKernel(const std::string& matmuls, const std::string& kernel) {
  return "gemm { " + matmuls + " launch_ns: 6000 bytes_per_ns: 1000\n  ratings { kernel { " +
         kernel + " } rate: 100 unaligned_rate: 100 filling: 2 } }\n";
}

}  // namespace cleat::test
