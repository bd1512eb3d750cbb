#pragma once

#include <array>
#include <map>
#include <mutex>
#include <set>

#include "opencl/wgmma.h"

namespace cleat::internal::opencl {

// Products through wgmma. Its kernels rest on undocumented behaviour of NVIDIA's driver, so each
// must pass a check before its first use, and one failure turns them all off.
class Wgmma {
 public:
  explicit Wgmma(const Backend& backend) : backend_(backend) {}

  // Checks one kernel, on Hopper. Empty unless a check has failed.
  std::string Failure();

  // For halves, or f32 as tf32. Returns false, with `plan` unchanged, if it cannot be used.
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
  std::string failure_;
  std::set<WgmmaVariant> passed_;
  std::map<MapsKey, std::shared_ptr<TensorMaps>> maps_;
};

}  // namespace cleat::internal::opencl
