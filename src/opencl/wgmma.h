// Builds and calls cl/nvidia/gemm_wgmma.cl.
#pragma once

#include <compare>

#include "opencl/kernel_call.h"

namespace cleat::internal::opencl {

inline constexpr int64_t kWgmmaAlignment = 16;    // Of the rows of A and B, in bytes.
inline constexpr int64_t kTensorMapsBytes = 384;  // Maps in gemm_wgmma.cl.

// What the program is compiled for.
struct WgmmaVariant {
  DType in = DType::kBF16;
  DType out = DType::kBF16;
  bool a_k_major = true;
  bool b_k_major = true;
  int tile_m = 64;
  int tile_n = 128;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const WgmmaVariant&) const = default;
};

std::string ToString(const WgmmaVariant& variant);

struct WgmmaMatrix {
  _cl_mem* buffer;
  int64_t offset;
  int64_t pitch;
};

struct WgmmaProblem {
  WgmmaMatrix a;
  WgmmaMatrix b;
  WgmmaMatrix c;
  int64_t m;
  int64_t n;
  int64_t k;
};

struct WgmmaCalls {
  KernelCall encode_maps;  // Needed once for each problem and `maps` buffer.
  KernelCall multiply;
};

WgmmaCalls BindWgmma(const Backend& backend, const WgmmaVariant& variant,
                     const WgmmaProblem& problem, _cl_mem* maps);

// No build option selects sm_90a, which wgmma needs. But NVIDIA's program binary is PTX text, so
// this changes its target and uncomments the instructions. Throws if the PTX is not as expected.
std::string RetargetToSm90a(std::string ptx);

// Multiplies ragged matrices of small integers, and throws DeviceFailure unless every element of
// the product is exact and nothing around it has changed.
void CheckWgmma(const Backend& backend, const WgmmaVariant& variant);

}  // namespace cleat::internal::opencl
