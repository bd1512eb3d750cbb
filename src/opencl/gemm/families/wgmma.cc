// cl/nvidia/gemm_wgmma.cl: wgmma and TMA, on Hopper. TMA loads through tensor maps, which describe
// the operands.
#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/arithmetic.h"
#include "device/engine.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/nvidia.h"
#include "opencl/programs/known_case.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kBoxSide = 64;
constexpr int kWarpgroupSize = 4 * kWarpSize;
constexpr int64_t kMostLocalBytes = 227 << 10;  // Far more than the driver reports.
constexpr int64_t kTensorMapsBytes = 256;
constexpr size_t kMaxCachedMaps = 8192;

void IncludeHopper(ProgramSource& source, DType operands) {
  source.rewrite_binary = RetargetToSm90a;
  source.Define("IN_BYTES", SizeOf(operands));
  source.Define("IS_F16", operands == DType::kF16);
  source.Include({"nvidia/hopper.cl"});
}

// Stored, in cl/nvidia/tensor_maps.cl, of an operand [batches, m or n, k]. It must be that way
// round, as the kernel sees it, because a single row or column fits either layout.
std::array<int64_t, 6> StoredFormOf(const View& matrix) {
  const bool transposed = LayoutOf(matrix).transposed;
  // Only that of a single row can need rounding.
  const int64_t pitch =
      RoundUp(LayoutOf(matrix).pitch, kChunkBytes / static_cast<int64_t>(SizeOf(matrix.dtype)));
  const int64_t rows = matrix.shape[transposed ? 2 : 1];
  const int64_t columns = matrix.shape[transposed ? 1 : 2];
  const bool has_batches = matrix.shape[0] > 1 && matrix.strides[0] != 0;
  return {matrix.offset, pitch, has_batches ? matrix.strides[0] : pitch * rows,
          columns,       rows,  has_batches ? matrix.shape[0] : 1};
}

// The launch that writes the tensor maps of an op from LowerGemm into `maps`.
KernelCall BindTensorMaps(const Backend& backend, const Gemm& lowered, _cl_mem* maps) {
  const DType operands = lowered.a.dtype;
  KernelCall call(backend.Kernel({'t', static_cast<char>(operands)}, "encode_maps", [&] {
    ProgramSource source = backend.NewProgram("tensor maps", DType::kF32);
    IncludeHopper(source, operands);
    source.Include({"nvidia/tensor_maps.cl"});
    return source;
  }));
  call.With(lowered.a, StoredFormOf(lowered.a), lowered.b, StoredFormOf(lowered.b.Transposed()),
            maps);
  return call;
}

// Maps hold addresses and sizes, and take a launch to write, so they are kept.
class TensorMapCache final : public GemmFamily::State {
 public:
  struct Maps {
    BlockHandle block;
    bool is_encoded = false;  // Ordered by the writes to `block`.
  };

  // Declares their block as one that `plan` writes.
  std::shared_ptr<Maps> For(const Gemm& lowered, Plan& plan) {
    std::array<int64_t, 15> key = {static_cast<int64_t>(lowered.a.dtype)};
    int64_t* end = key.begin() + 1;
    for (const View& operand : {lowered.a, lowered.b.Transposed()}) {
      *end++ = static_cast<int64_t>(operand.block->memory().id);
      end = std::ranges::copy(StoredFormOf(operand), end).out;
    }
    const std::lock_guard lock(mutex_);
    auto known = maps_.find(key);
    if (known == maps_.end()) {
      if (maps_.size() >= kMaxCachedMaps) maps_.clear();  // Sequences hold their own.
      BlockHandle block = plan.engine().NewBlock(kTensorMapsBytes, Place::kDevice);
      known = maps_.emplace(key, std::make_shared<Maps>(Maps{std::move(block)})).first;
    }
    plan.Writes(*known->second->block);
    return known->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::array<int64_t, 15>, std::shared_ptr<Maps>> maps_;
};

// A warp for each 16 rows, and a producer: one warp, or four that copy an im2col operand.
int ItemsWithProducer(const GemmKernel& kernel, bool has_im2col) {
  return kernel.m / 16 * kWarpSize + (has_im2col ? kWarpgroupSize : kWarpSize);
}

class Wgmma final : public NvidiaFamily {
 public:
  constexpr Wgmma()
      : NvidiaFamily({.name = "wgmma",
                      .launch_name = "tensor cores, wgmma",
                      .table_name = "WGMMA",
                      .provider = GemmProvider::kTensorCores}) {}

  std::string_view WhyNotOn(const PhysicalDevice& device, DType operands) const override {
    if (operands == DType::kF64) return "wgmma has no f64";
    return device.nvidia_capability == kHopper ? "" : "wgmma needs compute capability 9.0";
  }

  bool TakesIm2col(DType operands) const override { return SizeOf(operands) == 2; }

  bool KeepsRules(const GemmKernel& kernel, DType operands) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    const auto element_bytes = static_cast<int>(SizeOf(operands));
    return element_bytes <= 4 && Divides(kBoxSide, m) && m <= 128 && Divides(kBoxSide, n) &&
           n <= 256 && k * element_bytes == 128 && each_m == 0 && each_n == 0 && width == 0 &&
           stages >= 2;
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    const int slices =
        kernel.stages * (kernel.m + kernel.n) * kernel.k * static_cast<int>(SizeOf(operands));
    const int patches = kernel.m * kBoxSide * static_cast<int>(sizeof(float));
    constexpr int kOnesAndBarriers = 2048;
    return ItemsWithProducer(kernel, /*has_im2col=*/false) <= device.largest_group &&
           slices + patches + kOnesAndBarriers <= kMostLocalBytes;
  }

  // TMA is only half as fast across lines, and wgmma transposes nothing but halves.
  OperandNeeds NeedsOf(const GemmProblem& problem) const override {
    return {.alignment = IsAtLeast(problem, 2048, 0x1p33) ? kLineBytes : kChunkBytes,
            .k_major = SizeOf(problem.type.operands) > 2,
            .fast_alignment = kLineBytes};
  }

  Ladders Candidates() const override {
    return {.m = {64, 128}, .n = {64, 128, 192, 256}, .k = {32, 64}, .stages = {4, 6}};
  }

  GemmKernel Seed(DType /*operands*/, const PhysicalDevice& /*device*/) const override {
    return {.family = this, .m = 128, .n = 256, .k = 64, .stages = 4};
  }

  void AppendSource(ProgramSource& source, const GemmKernel& /*kernel*/, const Gemm& lowered,
                    const PhysicalDevice& /*device*/) const override {
    DefineInName(source, lowered.a.dtype);
    source.Define("BAND_TILES", 16);
    source.Define("PATCH_COLUMNS", kBoxSide);
    IncludeHopper(source, lowered.a.dtype);
    source.Include({"nvidia/wgmma.cl", "gemm/tiled.cl", "nvidia/patches.cl"});
    if (lowered.im2col) source.Include({"nvidia/im2col_async.cl"});
    source.Include({"nvidia/gemm_wgmma.cl"});
  }

  // Each work-group loops over tiles. It may pass the call's group_size(), which stops at 256:
  // NVIDIA's compiler fits the registers to the size that the kernel asks for.
  Range RangeOf(const GemmKernel& kernel, const Gemm& lowered, int64_t tiles,
                const KernelCall& /*call*/, const PhysicalDevice& device) const override {
    return {std::min(tiles, device.compute_units),
            ItemsWithProducer(kernel, lowered.im2col.has_value())};
  }

  std::unique_ptr<State> NewState() const override { return std::make_unique<TensorMapCache>(); }

  void AddLaunch(KernelCall&& call, const Gemm& lowered, const Backend& backend, State* state,
                 Plan& plan) const override {
    const auto maps = static_cast<TensorMapCache*>(state)->For(lowered, plan);
    auto* buffer = static_cast<_cl_mem*>(maps->block->memory().buffer);
    call.With(buffer);
    plan.Add(traits.launch_name, [maps, encode = BindTensorMaps(backend, lowered, buffer),
                                  multiply = std::move(call)](Lane& lane) mutable {
      if (!maps->is_encoded) encode.Enqueue(lane.queue());
      maps->is_encoded = true;
      multiply.Enqueue(lane);
    });
  }

  void LaunchForCheck(KernelCall call, const Gemm& known, const Backend& backend) const override {
    const KnownTensor maps(backend, DType::kU8, {kTensorMapsBytes});
    RunOnServiceQueue(backend, BindTensorMaps(backend, known, BufferOf(maps.view())));
    call.With(maps.view());
    RunOnServiceQueue(backend, std::move(call));
  }

  std::optional<AttentionBlocks> BlocksForAttention(
      int64_t head, const PhysicalDevice& /*device*/) const override {
    if (head % kBoxSide != 0) return std::nullopt;
    return MmaBlocks("attention, wgmma", [](ProgramSource& source, const Attention& op) {
      DefineInName(source, op.q.dtype);
      source.Define("USES_WGMMA", true);
      source.Define("TILE_N", kAttentionTileRows);
      for (const char* macro : {"A_K_MAJOR", "B_K_MAJOR"}) source.Define(macro, true);
      IncludeHopper(source, op.q.dtype);
      source.Include({"nvidia/wgmma.cl", "nvidia/attention_mma.cl"});
    });
  }
};

constexpr Wgmma kWgmma;

}  // namespace

const GemmFamily& WgmmaFamily() { return kWgmma; }

std::string RetargetToSm90a(std::string ptx) {
  constexpr std::string_view kTarget = ".target sm_90";
  constexpr std::string_view kPrefix = "//sm90a ";
  const size_t target = ptx.find(kTarget);
  Require<BuildFailure>(target != std::string::npos && ptx.find(kPrefix) != std::string::npos,
                        "this driver's program binary is not the sm_90 PTX that we can edit");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), 1, 'a');
  for (size_t at = 0; (at = ptx.find(kPrefix, at)) != std::string::npos;) {
    ptx.erase(at, kPrefix.size());
  }
  return ptx;
}

}  // namespace cleat::internal::opencl
