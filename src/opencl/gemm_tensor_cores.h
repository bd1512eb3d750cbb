#pragma once

#include <array>
#include <map>
#include <mutex>
#include <set>

#include "opencl/wgmma.h"

namespace cleat::internal::opencl {

// The TENSOR_CORES provider. Its kernels rest on undocumented behaviour of NVIDIA's driver, so each
// must pass a check before its first use, and one failure turns the provider off.
class TensorCores {
 public:
  TensorCores(const Backend& backend, bool allowed);

  // Why they cannot be used; empty if they can.
  std::string Obstacle();

  // For bf16, or f32 as tf32. Returns false, with `plan` unchanged, if there is an obstacle.
  bool TryPrepare(const Gemm& op, Plan& plan);

 private:
  // A product's tensor maps hold its addresses and sizes, and take a launch to write.
  struct TensorMaps {
    BlockHandle block;
    bool is_encoded = false;  // Ordered by the writes to `block`.
  };
  using MapsKey = std::pair<WgmmaVariant, std::array<int64_t, 12>>;

  bool Passes(const WgmmaVariant& variant);
  WgmmaVariant VariantFor(const Gemm& staged) const;
  std::shared_ptr<TensorMaps> MapsFor(const MapsKey& key, Plan& plan);
  void AddLaunch(const Gemm& staged, const WgmmaVariant& variant, Plan& plan);

  const Backend& backend_;
  std::mutex mutex_;
  std::string obstacle_;
  std::set<WgmmaVariant> passed_;
  std::map<MapsKey, std::shared_ptr<TensorMaps>> maps_;
};

}  // namespace cleat::internal::opencl
