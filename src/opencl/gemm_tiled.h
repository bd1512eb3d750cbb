#pragma once

#include <map>
#include <mutex>

#include "opencl/tiled_kernel.h"

namespace cleat::internal::opencl {

// Whether the portable kernel beats CLBlast, as far as we have measured.
inline bool IsPortableFaster(const PhysicalDevice& device) {
  return device.nvidia_capability == kHopper;
}

// Chooses a tile and a split of k for one kind of kernel. Each tile must pass a check, on one
// layout, before its first use; one that the device cannot build, launch or get right gives way to
// the next best.
class TiledGemm {
 public:
  enum class Kind { kPortable, kMma };

  TiledGemm(const Backend& backend, Kind kind) : backend_(backend), kind_(kind) {}

  // Why no tile works for these operands; empty if one does.
  std::string Obstacle(DType operands);

  // Returns false, with `plan` unchanged, if there is an obstacle.
  bool TryPrepare(const Gemm& op, Plan& plan);

 private:
  bool Passes(DType operands, const Tile& tile);
  bool TryStaged(const Gemm& staged, Plan& plan);
  void Reject(DType operands, const Tile& tile, const std::string& why);

  const Backend& backend_;
  const Kind kind_;
  std::mutex mutex_;
  std::map<std::pair<DType, Tile>, std::string> failures_;  // Empty for a pass.
};

}  // namespace cleat::internal::opencl
