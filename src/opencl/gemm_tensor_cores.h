#pragma once

#include "opencl/gemm_tiled.h"
#include "opencl/gemm_wgmma.h"

namespace cleat::internal::opencl {

// The TENSOR_CORES provider. Large products on Hopper go to wgmma, which is twice as fast. The rest
// go to mma.sync, which takes unaligned rows, batches, epilogues and row sums.
class TensorCores {
 public:
  explicit TensorCores(const Backend& backend)
      : backend_(backend), mma_(backend, TiledGemm::Kind::kMma), wgmma_(backend) {}

  // Why they cannot be used at all; empty if they can.
  std::string Obstacle();

  // Why large products are slower than they might be; empty if they are not.
  std::string WgmmaFailure() { return wgmma_.Failure(); }

  // Why they cannot do this op, short of a failed check; empty if they can.
  std::string_view ObjectionTo(const Gemm& op) const;

  // For an op with no objection. Returns false, with `plan` unchanged, if no kernel works.
  bool TryPrepare(const Gemm& op, Plan& plan);

 private:
  std::string_view ObjectionToAll() const;

  const Backend& backend_;
  TiledGemm mma_;
  Wgmma wgmma_;
};

}  // namespace cleat::internal::opencl
