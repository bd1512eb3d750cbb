#pragma once

#include <array>
#include <vector>

#include "opencl/backend.h"
#include "opencl/gemm/kernel.h"

namespace cleat::internal::opencl {

// How CLBlast goes about products with one tuning. Small ones take its direct kernel. Others are
// padded to whole tiles and turned, by copies that it skips where it can.
struct ClblastTiling {
  using Sizes = std::array<int64_t, 3>;  // m, n and k.

  bool IsDirect(Sizes sizes) const;

  // Of a small product on that path that has several tiles, all whole or else ragged at the edges.
  // Where k has a limit, it is as long as that allows.
  Sizes SizesOnPath(bool is_direct, bool is_ragged) const;

  int64_t least_indirect_side;  // Of a cube.
  int64_t direct_tile;
  Sizes tile;
  bool tiles_registers;              // GEMMK=1.
  std::optional<int64_t> longest_k;  // Of one call.
};

ClblastTiling TilingOf(const GemmKernel& kernel, DType dtype, const PhysicalDevice& device);

// CLBlast casts sizes and offsets to int. If an op from LowerGemm would pass that, this adds it as
// two halves, or around copies of what lies too far into a block, and returns true.
bool TryBringingWithinReach(const Gemm& lowered, const GemmKernel& kernel, const Backend& backend,
                            Plan& plan);

// Turns an op from LowerGemm, in f32 or f64, into calls that CLBlast gets right. Adds the copies
// that they need to `plan`.
std::vector<Gemm> ClblastCalls(Gemm lowered, const GemmKernel& kernel, const PhysicalDevice& device,
                               Plan& plan);

void AddClblast(std::vector<Gemm> calls, const GemmKernel& kernel, const Backend& backend,
                Plan& plan);

// The launch of one call. Given no `scratch`, CLBlast allocates its own.
void EnqueueClblast(const Gemm& call, const GemmKernel& kernel, const PhysicalDevice& device,
                    _cl_command_queue* queue, _cl_mem* scratch);

}  // namespace cleat::internal::opencl
