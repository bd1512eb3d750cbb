// The tunings that CLBlast holds for the whole process, and what follows from them.
#pragma once

#include <clblast.h>

#include <array>
#include <map>
#include <mutex>

#include "opencl/gemm/family.h"

namespace cleat::internal::opencl {

// Throws the error that a status of CLBlast's stands for, if any.
void CheckClblast(clblast::StatusCode status, std::string_view op);

// How CLBlast goes about Gemms with one tuning. Small ones take its direct kernel. Others are
// padded to whole tiles and turned, by copies that it skips where it can.
struct ClblastTiling {
  using Sizes = std::array<int64_t, 3>;  // m, n and k.

  bool IsDirect(Sizes sizes) const;

  // Of a small Gemm on that path that has several tiles, all whole or else ragged at the edges.
  // Where k has a limit, it is as long as that allows.
  Sizes SizesOnPath(bool is_direct, bool is_ragged) const;

  int64_t least_indirect_side;  // Of a cube.
  int64_t direct_tile;
  Sizes tile;
  bool tiles_registers;              // GEMMK=1.
  std::optional<int64_t> longest_k;  // Of one call.
};

// CLBlast keeps one tuning for each device and precision, for the whole process, and the program
// may change it too. This sets what it came with, or one of our kernels. Use it under the mutex.
class ClblastTunings {
 public:
  using Parameters = std::unordered_map<std::string, size_t>;

  // CLBlast fills its tuning table and builds its programs on first use, with too little locking.
  // Its calls only enqueue, so taking them one at a time costs little.
  static inline std::mutex mutex;

  static ClblastTunings& For(const PhysicalDevice& device, DType dtype);
  ClblastTunings(const PhysicalDevice& device, DType dtype);

  const ClblastTiling& TilingOf(const GemmKernel& kernel) { return EntryFor(kernel).tiling; }

  // The checks and the scratch hold for one tuning only, so this looks at every call.
  void Select(const GemmKernel& kernel, const Gemm& call);

  // Empty unless the program has failed to build, which CLBlast would try again at every call.
  std::string& BuildFailureOf(const GemmKernel& kernel, bool is_batched) {
    return EntryFor(kernel).build_failures[is_batched ? 1 : 0];
  }

 private:
  using Tuning = std::map<std::string, Parameters>;

  struct Entry {
    Tuning tuning;
    ClblastTiling tiling;
    std::array<std::string, 2> build_failures = {};
  };

  Entry& EntryFor(const GemmKernel& kernel);
  Entry& Add(const GemmKernel& kernel, Tuning tuning);
  Parameters Retrieve(const std::string& name) const;
  bool FitsGroup(size_t items) const;
  void ShrinkGroups(Parameters& parameters, const char* x, const char* y) const;

  const PhysicalDevice& device_;
  clblast::Precision precision_;
  std::map<GemmKernel, Entry> entries_;
  std::optional<GemmKernel> selected_;
};

}  // namespace cleat::internal::opencl
