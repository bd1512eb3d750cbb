// Builds and calls the products that share cl/gemm_tiled.cl: the portable one, and mma.sync.
#pragma once

#include <compare>
#include <vector>

#include "opencl/kernel_call.h"

namespace cleat::internal::opencl {

inline constexpr int64_t kMmaAlignment = 16;  // Of rows that it copies at full speed, in bytes.

// The kernels' parameters, which they describe.
struct Tile {
  bool uses_mma() const { return stages > 0; }
  int items() const { return m / each_m * (n / each_n) * (uses_mma() ? 32 : 1); }

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison with 0
  auto operator<=>(const Tile&) const = default;

  int m;
  int n;
  int k;
  int each_m;  // For a work-item; with mma.sync, for a warp.
  int each_n;
  int stages = 0;  // Of mma.sync's ring.
};

std::string ToString(const Tile& tile);

// Whether the kernel can load both operands of an op from StageGemm as vectors.
bool IsAligned(const Gemm& staged, const Tile& tile);

// How many vectors of four the partial sums of an op in `parts` take.
int64_t PartialVectors(const Gemm& staged, int parts);

// The launches of an op from StageGemm. `partials` may be null for one part. Throws DeviceFailure
// if the kernel does not build, or needs a larger work-group than the device gives it.
std::vector<KernelCall> BindTiled(const Backend& backend, const Gemm& staged, const Tile& tile,
                                  int parts, _cl_mem* partials);

// Multiplies ragged matrices of small integers, and throws DeviceFailure unless every element of
// the product is exact.
void CheckTiled(const Backend& backend, DType operands, const Tile& tile);

}  // namespace cleat::internal::opencl
