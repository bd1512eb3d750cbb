// What the families for NVIDIA's tensor cores share.
#pragma once

#include <algorithm>

#include "opencl/gemm/tiled.h"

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

  // A copy for alignment pays where each element is used many times over.
  static bool IsAtLeast(const GemmProblem& problem, int64_t side, double multiply_adds) {
    return std::min(problem.m, problem.n) >= side && problem.multiply_adds() >= multiply_adds;
  }

  // PTX's name for the operands' type.
  static void DefineInName(ProgramSource& source, DType operands) {
    source.Define("IN_NAME", fmt::format("\"{}{}\"", operands == DType::kF32 ? "t" : "", operands));
  }

  // Those of cl/nvidia/attention_mma.cl: four warps with 16 rows each.
  static constexpr int64_t kAttentionTileRows = 64;
  static AttentionBlocks MmaBlocks(std::string_view name,
                                   decltype(AttentionBlocks::include) include) {
    return {.name = name,
            .items = int64_t{4} * kWarpSize,
            .own_rows = 64,
            .tile_rows = kAttentionTileRows,
            .granule = kChunkBytes / 2,
            .include = include};
  }
};

// No build option selects sm_90a, which wgmma and tensor maps need. But NVIDIA's program binary is
// PTX text, so this changes its target and uncomments the instructions. Throws DeviceFailure if the
// PTX is not as expected.
std::string RetargetToSm90a(std::string ptx);

}  // namespace cleat::internal::opencl
