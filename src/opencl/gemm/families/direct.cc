// cl/gemm/direct.cl: for CPUs and small GPUs, with no local memory and work-groups of any size.
#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {
namespace {

class Direct final : public TiledFamily {
 public:
  // Users and tables know these as the portable kernels that have no stages.
  constexpr Direct()
      : TiledFamily({.name = "portable",
                     .launch_name = "gemm/direct.cl",
                     .table_name = "PORTABLE",
                     .provider = GemmProvider::kPortable}) {}

  bool KeepsRules(const GemmKernel& kernel, DType /*operands*/) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    // Its k only rounds the parts of a split.
    return stages == 0 && HasWholeBlocks(kernel) && Divides(4, width) && Divides(width, 16) &&
           Divides(width, each_n) && each_m % 2 == 0 && k == 16;
  }

  bool HasRoom(const GemmKernel& /*kernel*/, DType /*operands*/,
               const PhysicalDevice& /*device*/) const override {
    return true;
  }

  // It skips the blocks of a tile that lie outside C.
  int64_t ComputedArea(const GemmKernel& kernel, const GemmProblem& problem) const override {
    const auto used = [](int64_t size, int tile, int block) {
      return RoundUp(CeilDiv(size, CeilDiv(size, tile)), block);
    };
    return used(problem.m, kernel.m, kernel.each_m) * used(problem.n, kernel.n, kernel.each_n);
  }

  Ladders Candidates() const override {
    return {.m = {16, 24, 32, 48, 64, 96},
            .n = {16, 32, 64, 128, 256},
            .k = {16},
            .each_m = {2, 4, 6, 8},
            .each_n = {4, 8, 16, 32},
            .vector_width = {4, 8, 16}};
  }

  GemmKernel Seed(DType operands, const PhysicalDevice& device) const override {
    return SeedWithoutMatrixUnits(*this, operands, device);
  }

  int WidestIm2colRun(const GemmKernel& kernel, DType /*operands*/) const override {
    return kernel.vector_width;
  }

  void AppendSource(ProgramSource& source, const GemmKernel& /*kernel*/, const Gemm& /*lowered*/,
                    const PhysicalDevice& /*device*/) const override {
    source.Include({"gemm/tiled.cl", "gemm/direct.cl"});
  }

  Range RangeOf(const Launch& launch, const PhysicalDevice& /*device*/) const override {
    return {launch.tiles, std::min<int64_t>(ItemsOf(launch.kernel), launch.call.group_size())};
  }
};

constexpr Direct kDirect;

}  // namespace

const GemmFamily& DirectFamily() { return kDirect; }

}  // namespace cleat::internal::opencl
