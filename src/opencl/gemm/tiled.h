// The base of our own families, whose kernels share cl/gemm/tiled.cl: batches, the split of k, row
// sums, im2col and the epilogue. It builds, checks and launches them.
#pragma once

#include "opencl/gemm/family.h"
#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

class TiledFamily : public GemmFamily {
 public:
  struct Launch {
    const GemmKernel& kernel;
    const Gemm& lowered;
    const KernelCall& call;
    int64_t tiles;
    bool rounds_early;
  };

  struct Range {
    int64_t groups;
    int64_t items;
  };

  std::string TryAdd(const Gemm& lowered, const GemmMethod& method, const Backend& backend,
                     Plan& plan) const final;
  bool TryAddAbreast(std::span<const Gemm> lowered, const GemmMethod& method,
                     const Backend& backend, Plan& plan) const final;
  void Check(const GemmPath& path, const Backend& backend) const final;

  // How many work-items share a block of each_m by each_n.
  virtual int SubgroupSize(const PhysicalDevice& /*device*/) const { return 1; }

  // How many elements one load takes from a matrix whose rows are `width` long, and start at
  // multiples of the lowest bit of `starts`. 1 if the source does not care.
  virtual int RunFor(DType /*operands*/, int64_t /*starts*/, int64_t /*width*/) const { return 1; }
  // The most that it takes from the images of an im2col, if they are aligned for that.
  virtual int WidestIm2colRun(const GemmKernel& kernel, DType operands) const = 0;

  // Appends gemm/tiled.cl, whose parameters are defined, and its own files with the kernel `gemm`.
  virtual void AppendSource(ProgramSource& source, const GemmKernel& kernel, const Gemm& lowered,
                            const PhysicalDevice& device) const = 0;

  // Whether, where the epilogue allows, the kernel is to round its sums before it runs that.
  virtual bool RoundsEarly(const GemmKernel& /*kernel*/, const Gemm& /*lowered*/,
                           const PhysicalDevice& /*device*/) const {
    return false;
  }

  // By default, a work-group for each tile. Throws GroupTooLarge if the call allows none so large.
  virtual Range RangeOf(const Launch& launch, const PhysicalDevice& device) const;

  // Launch `gemm`, for a user and for a check. A kernel with further arguments overrides both.
  virtual void AddLaunch(KernelCall&& call, const Gemm& lowered, const Backend& backend,
                         Plan& plan) const;
  virtual void LaunchForCheck(KernelCall call, const Gemm& known, const Backend& backend) const;

 protected:
  using GemmFamily::GemmFamily;
  ~TiledFamily() = default;
};

}  // namespace cleat::internal::opencl
