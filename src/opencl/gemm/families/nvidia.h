// What the families for NVIDIA's tensor cores share.
#pragma once

#include "opencl/gemm/tiled.h"
#include "opencl/programs/hopper.h"

namespace cleat::internal::opencl {

inline constexpr int kWarpSize = 32;

class NvidiaFamily : public TiledFamily {
 public:
  bool IsForVendorOf(const PhysicalDevice& device) const final {
    return device.nvidia_capability > 0;
  }
  int SubgroupSize(const PhysicalDevice& /*device*/) const final { return kWarpSize; }
  int WidestIm2colRun(const GemmKernel& /*kernel*/, DType operands) const final {
    return static_cast<int>(kChunkBytes / SizeOf(operands));
  }

 protected:
  using TiledFamily::TiledFamily;
  ~NvidiaFamily() = default;
};

}  // namespace cleat::internal::opencl
