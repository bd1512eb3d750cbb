#include "opencl/gemm/few_rows.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/tiled.h"
#include "opencl/programs/hopper.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kItems = 256;
constexpr int kDepth = 512;  // That the work-items cover in a step, about.
// A work-group reads all of k, so beyond this a few of them would leave the device idle.
constexpr int64_t kLongestSumPerTile = 1024;

// cl/gemm/few_rows.cl, after either file that multiplies for it.
class FewRows final : public TiledFamily {
 public:
  constexpr explicit FewRows(GemmProvider provider)
      : TiledFamily(
            {.name = provider == GemmProvider::kPortable ? "few rows" : "few rows, mma.sync",
             .launch_name = provider == GemmProvider::kPortable ? "gemm/few_rows.cl"
                                                                : "tensor cores, few rows",
             .table_name = "",
             .provider = provider}) {}

  bool KeepsRules(const GemmKernel& /*kernel*/, DType /*operands*/) const override { return true; }
  bool HasRoom(const GemmKernel& /*kernel*/, DType /*operands*/,
               const PhysicalDevice& device) const override {
    constexpr int64_t kLocalBytes = 16 << 10;
    return device.largest_group >= kItems && device.local_memory_bytes >= kLocalBytes;
  }
  OperandNeeds NeedsOf(const GemmProblem& /*problem*/) const override {
    return {.alignments = {kChunkBytes, kChunkBytes}};
  }
  bool GoesAbreast() const override { return true; }
  Ladders Candidates() const override { return {}; }
  GemmKernel Seed(DType /*operands*/, const PhysicalDevice& /*device*/) const override {
    return {};
  }
  int WidestIm2colRun(const GemmKernel& /*kernel*/, DType /*operands*/) const override { return 0; }

  void AppendSource(ProgramSource& source, const GemmKernel& kernel, const Gemm& lowered,
                    const PhysicalDevice& device) const override {
    source.Define("ITEMS", kItems);
    source.Include({"gemm/tiled.cl"});
    if (traits.provider == GemmProvider::kPortable) {
      source.Define("RUN", kChunkBytes / SizeOf(lowered.a.dtype));
      // As many as the sums leave registers for.
      source.Define("AHEAD", (kernel.m <= 4 ? 4 : 2) / (device.has_few_registers() ? 2 : 1));
      source.Include({"gemm/few_rows_portable.cl"});
    } else {
      IncludeWarps(source, lowered.a.dtype);
      source.Include({"nvidia/mma.cl", "nvidia/few_rows_mma.cl"});
    }
    source.Include({"gemm/few_rows.cl"});
  }

  Range RangeOf(const Launch& launch, const PhysicalDevice& /*device*/) const override {
    launch.call.RequireGroupOf(kItems);
    return {launch.tiles, kItems};
  }
};

constexpr FewRows kPortableFewRows(GemmProvider::kPortable);
constexpr FewRows kMmaFewRows(GemmProvider::kTensorCores);

}  // namespace

std::vector<GemmMethod> MethodsForFewRows(const GemmProblem& problem,
                                          const PhysicalDevice& device) {
  const DType operands = problem.type.operands;
  const bool has_layout = !problem.a.transposed && problem.b.alignment >= kChunkBytes &&
                          problem.k % 8 == 0 && problem.n % 4 == 0;
  const int64_t narrow_tiles = problem.batches * CeilDiv(problem.n, 16);
  if (problem.m > Gemm::kFewRows || !has_layout || problem.type.has_im2col || problem.sums_rows ||
      operands == DType::kF64 || problem.k < Gemm::kShortestSumOfFewRows ||
      problem.k > kLongestSumPerTile * narrow_tiles) {
    return {};
  }
  const auto rows = static_cast<int>(
      std::min<int64_t>(PowerOfTwoAtLeast(problem.m), device.has_few_registers() ? 8 : 16));
  std::vector<GemmMethod> methods;
  if (problem.type.tensor_cores && operands == DType::kBF16 &&
      MmaFamily().WhyNotOn(device, operands).empty()) {
    if (problem.b.transposed) methods.push_back({{&kMmaFewRows, std::max(rows, 4), 16, kDepth}});
    // Without tensor cores, so many rows are bound by arithmetic.
    if (!problem.b.transposed && rows > 4) return {};
  }
  // Along n, wider tiles read more of each line, if there are enough of them.
  const int columns = !problem.b.transposed && narrow_tiles >= 4 * device.compute_units ? 64 : 16;
  methods.push_back({{&kPortableFewRows, rows, columns, kDepth}});
  std::erase_if(methods,
                [&](const GemmMethod& each) { return !Fits(each.kernel, operands, device); });
  return methods;
}

}  // namespace cleat::internal::opencl
