// A family is the Gemm kernels that share their source, and differ in a GemmKernel's numbers. All
// that ranking, dispatch, the checks, the tables, the tuner and attention know of one, they ask
// here.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "opencl/backend.h"
#include "opencl/gemm/check.h"
#include "opencl/gemm/cost.h"
#include "opencl/ops/attention_blocks.h"

namespace cleat::internal::opencl {

// How a kernel wants the operands of one problem. Those that fall short are copied first.
struct OperandNeeds {
  std::array<int64_t, 2> alignments = {1, 1};  // Of the rows of A and of B, in bytes.
  bool k_major = false;                        // Whether the elements along k must be adjacent.
  // Below this alignment it runs at a Rating's unaligned_rate.
  int64_t fast_alignment = kChunkBytes;
};

// The likely values of each of a GemmKernel's numbers. The tuner tries their combinations.
struct Ladders {
  std::vector<int> m;
  std::vector<int> n;
  std::vector<int> k;
  std::vector<int> each_m = {0};
  std::vector<int> each_n = {0};
  std::vector<int> vector_width = {0};
  std::vector<int> stages = {0};
};

// Our own kernels derive from TiledFamily, which does half of this for them.
class GemmFamily {
 public:
  struct Traits {
    std::string_view name;         // In messages.
    std::string_view launch_name;  // In Sequence::Describe.
    std::string_view table_name;   // A value of TuningTable.Kernel.Kind.
    GemmProvider provider;
    // A library takes no halves, epilogue, row sums or split of k. Each costs it another launch.
    bool is_library = false;
    // Some drivers for its devices cannot build it, so a failed check is no cause for a warning.
    bool fails_quietly = false;
  };

  // Where it applies.

  // Whether it is meant for devices of this make. If so, a user is told why it is not used.
  virtual bool IsForVendorOf(const PhysicalDevice& /*device*/) const { return true; }
  // Empty if the device has its instructions for this type. kBF16 stands for both kinds of half.
  virtual std::string_view WhyNotOn(const PhysicalDevice& /*device*/, DType /*operands*/) const {
    return {};
  }
  virtual bool TakesIm2col(DType /*operands*/) const { return !traits.is_library; }
  // Whether the numbers, which are within bounds, keep the rules of its source.
  virtual bool KeepsRules(const GemmKernel& kernel, DType operands) const = 0;
  // Whether the device has the work-groups and the local memory for a well-formed kernel.
  virtual bool HasRoom(const GemmKernel& kernel, DType operands,
                       const PhysicalDevice& device) const = 0;

  // What it costs, beside its ratings.

  virtual OperandNeeds NeedsOf(const GemmProblem& /*problem*/) const { return {}; }
  // How many times as fast as plain arithmetic it is on any device.
  double least_speed() const { return traits.provider == GemmProvider::kTensorCores ? 8 : 1; }
  // How many elements of C a work-group computes, with those that hang over the edge.
  virtual int64_t ComputedArea(const GemmKernel& kernel, const GemmProblem& /*problem*/) const {
    return int64_t{kernel.m} * kernel.n;
  }

  // Its candidates, and the one that a search starts nearest to if no table has any.

  virtual Ladders Candidates() const = 0;
  virtual GemmKernel Seed(DType operands, const PhysicalDevice& device) const = 0;

  // How it runs.

  // Adds the launches of an op from LowerGemm, if FailureOn finds none on their paths. Otherwise it
  // gives that failure. Throws DeviceFailure if the op's own program does not build.
  virtual std::string TryAdd(const Gemm& lowered, const GemmMethod& method, const Backend& backend,
                             Plan& plan) const = 0;
  // Whether one launch can do several Gemms. If so, this adds that launch, unless they need
  // different programs or one fails its check.
  virtual bool GoesAbreast() const { return false; }
  virtual bool TryAddAbreast(std::span<const Gemm> /*lowered*/, const GemmMethod& /*method*/,
                             const Backend& /*backend*/, Plan& /*plan*/) const {
    return false;
  }
  // Runs a known case on the service queue. Throws DeviceFailure unless every element is exact.
  virtual void Check(const GemmPath& path, const Backend& backend) const = 0;

  // The likeliest first. Matrix units are asked only about halves.
  virtual std::vector<AttentionBlocks> BlocksForAttention(const Attention& /*op*/,
                                                          const PhysicalDevice& /*device*/) const {
    return {};
  }

  const Traits traits;

 protected:
  constexpr explicit GemmFamily(const Traits& own) : traits(own) {}
  ~GemmFamily() = default;
};

// From the most general to the most specialised.
std::span<const GemmFamily* const> GemmFamilies();

bool IsWellFormed(const GemmKernel& kernel, DType operands);

// Whether the device has the instructions and the room for a well-formed kernel.
bool Fits(const GemmKernel& kernel, DType operands, const PhysicalDevice& device);

// What several families have in common.

inline bool Divides(int divisor, int value) {
  return divisor > 0 && value > 0 && value % divisor == 0;
}

// Of a work-group in which `subgroup_size` work-items share each block of each_m by each_n.
inline int ItemsOf(const GemmKernel& kernel, int subgroup_size = 1) {
  return kernel.m / kernel.each_m * (kernel.n / kernel.each_n) * subgroup_size;
}

// Whether such blocks fill the tile, with neither too many work-items nor too many sums for each.
bool HasWholeBlocks(const GemmKernel& kernel, int subgroup_size = 1);

// A seed that suits plain multiply-adds on this type of device.
GemmKernel SeedWithoutMatrixUnits(const GemmFamily& family, DType operands,
                                  const PhysicalDevice& device);

// Of `stages` padded slices of A and B, in the type of the sums.
int64_t WidenedSliceBytes(const GemmKernel& kernel, DType operands);

}  // namespace cleat::internal::opencl
