#pragma once

#include <array>

#include "opencl/gemm/family.h"

namespace cleat::internal::opencl {

const GemmFamily& DirectFamily();
const GemmFamily& PortableFamily();
const GemmFamily& DpasFamily();
const GemmFamily& WmmaFamily();
const GemmFamily& MfmaFamily();
const GemmFamily& MmaFamily();
const GemmFamily& WgmmaFamily();

// In the order of GemmFamilies.
inline auto ListFamilies() {
  return std::array{&ClblastFamily(), &DirectFamily(), &PortableFamily(), &DpasFamily(),
                    &WmmaFamily(),    &MfmaFamily(),   &MmaFamily(),      &WgmmaFamily()};
}

}  // namespace cleat::internal::opencl
