// cl/gemm/portable.cl: for any GPU, through local memory.
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kChunk = 4;  // The elements that a work-item fetches at a time.

class Portable final : public TiledFamily {
 public:
  constexpr Portable()
      : TiledFamily({.name = "portable",
                     .launch_name = "gemm/portable.cl",
                     .table_name = "PORTABLE",
                     .provider = GemmProvider::kPortable}) {}

  bool KeepsRules(const GemmKernel& kernel, DType /*operands*/) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    if (stages != 2 || !HasWholeBlocks(kernel)) return false;
    const int items_n = n / each_n;
    const int fetched_together = kChunk * ItemsOf(kernel);
    return Divides(4, width) && Divides(width, 16) && Divides(width, each_n) &&
           Divides(4, each_m) && Divides(8, k) && m / each_m <= 2 * k &&
           (items_n < 8 || items_n % 8 == 0) && Divides(fetched_together, m * k) &&
           Divides(fetched_together, n * k);
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    return ItemsOf(kernel) <= device.largest_group &&
           WidenedSliceBytes(kernel, operands) <= device.local_memory_bytes;
  }

  Ladders Candidates() const override {
    return {.m = {16, 32, 64, 128, 256},
            .n = {16, 32, 64, 128, 256},
            .k = {8, 16, 32},
            .each_m = {4, 8, 16},
            .each_n = {4, 8, 16},
            .vector_width = {4, 8, 16},
            .stages = {2}};
  }

  GemmKernel Seed(DType operands, const PhysicalDevice& device) const override {
    return SeedWithoutMatrixUnits(*this, operands, device);
  }

  int RunFor(DType /*operands*/, int64_t starts, int64_t width) const override {
    return (starts | width) % kChunk == 0 ? kChunk : 1;
  }

  int WidestIm2colRun(const GemmKernel& /*kernel*/, DType /*operands*/) const override {
    return kChunk;
  }

  void AppendSource(ProgramSource& source, const GemmKernel& /*kernel*/, const Gemm& /*lowered*/,
                    const PhysicalDevice& /*device*/) const override {
    source.Include({"gemm/tiled.cl", "gemm/fetch.cl", "gemm/portable.cl"});
  }
};

constexpr Portable kPortable;

}  // namespace

const GemmFamily& PortableFamily() { return kPortable; }

}  // namespace cleat::internal::opencl
