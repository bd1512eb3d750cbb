// cl/nvidia/gemm_wgmma.cl: wgmma and TMA, on Hopper. TMA loads through tensor maps, which describe
// the operands.
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/arithmetic.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/families/nvidia.h"
#include "opencl/programs/known_case.h"
#include "opencl/runtime/buffers.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/queue_lane.h"

namespace cleat::internal::opencl {
namespace {

constexpr int kBoxSide = 64;
constexpr int kWarpgroupSize = 4 * kWarpSize;
constexpr int64_t kMostLocalBytes = 227 << 10;  // Far more than the driver reports.
constexpr int64_t kTensorMapBytes = 128;
constexpr size_t kTensorMapsOfALane = 16384;

// Where the maps of A and B are, in a buffer of maps.
using MapPlaces = std::array<uint32_t, 2>;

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

// The launch that writes the tensor maps of an op from LowerGemm. It lacks its last arguments:
// a buffer of maps, and MapPlaces.
KernelCall BindTensorMaps(const Backend& backend, const Gemm& lowered) {
  const DType operands = lowered.a.dtype;
  KernelCall call(backend.Kernel({'t', static_cast<char>(operands)}, "encode_maps", [&] {
    ProgramSource source = backend.NewProgram("tensor maps", DType::kF32);
    IncludeHopper(source, operands);
    source.Include({"nvidia/tensor_maps.cl"});
    return source;
  }));
  call.With(lowered.a, StoredFormOf(lowered.a), lowered.b, StoredFormOf(lowered.b.Transposed()));
  return call;
}

// Maps hold addresses and sizes, and take a launch to write, so each lane keeps its own. Its queue
// then orders their writes and reads.
class TensorMapTable {
 public:
  // The memory's id, the type, and the stored form.
  using Key = std::array<int64_t, 8>;

  explicit TensorMapTable(const std::shared_ptr<Runtime>& runtime)
      : memory_(AllocateMemory(runtime, Place::kDevice, kTensorMapsOfALane * kTensorMapBytes)) {
    Require<OutOfMemory>(memory_ != nullptr, "Out of device memory for a matmul's tensor maps");
  }

  void* buffer() const { return memory_->buffer; }

  // Calls write(places) first if either is missing.
  MapPlaces PlacesOf(const std::array<Key, 2>& keys,
                     const std::function<void(const MapPlaces&)>& write) {
    if (places_.size() + keys.size() > kTensorMapsOfALane) places_.clear();
    const size_t known = places_.size();
    MapPlaces places{};
    for (size_t i = 0; i < keys.size(); ++i) {
      places[i] = places_.try_emplace(keys[i], static_cast<uint32_t>(places_.size())).first->second;
    }
    try {
      if (places_.size() > known) write(places);
    } catch (...) {
      places_.clear();
      throw;
    }
    return places;
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const { return XXH3_64bits(key.data(), sizeof key); }
  };

  std::unique_ptr<Memory> memory_;
  std::unordered_map<Key, uint32_t, Hash> places_;
};

TensorMapTable::Key KeyWithoutMemory(const View& operand) {
  TensorMapTable::Key key = {0, static_cast<int64_t>(operand.dtype)};
  std::ranges::copy(StoredFormOf(operand), key.begin() + 2);
  return key;
}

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

  void AddLaunch(KernelCall&& call, const Gemm& lowered, const Backend& backend,
                 Plan& plan) const override {
    KernelCall encode = BindTensorMaps(backend, lowered);
    for (KernelCall* each : {&encode, &call}) each->With(View{}, MapPlaces{});
    plan.Add(traits.launch_name, [blocks = std::array{lowered.a.block, lowered.b.block},
                                  keys = std::array{KeyWithoutMemory(lowered.a),
                                                    KeyWithoutMemory(lowered.b.Transposed())},
                                  encode = std::move(encode), multiply = std::move(call),
                                  &runtime = backend.runtime](Lane& lane) mutable {
      std::shared_ptr<void>& kept = static_cast<QueueLane&>(lane).tensor_maps;
      if (!kept) kept = std::make_shared<TensorMapTable>(runtime);
      auto& table = *static_cast<TensorMapTable*>(kept.get());
      for (const int i : {0, 1}) keys[i][0] = static_cast<int64_t>(blocks[i]->memory().id);
      const auto write = [&](const MapPlaces& places) {
        encode.SetLast(table.buffer(), places);
        encode.Enqueue(lane.queue());
      };
      multiply.SetLast(table.buffer(), table.PlacesOf(keys, std::cref(write)));
      multiply.Enqueue(lane);
    });
  }

  void LaunchForCheck(KernelCall call, const Gemm& known, const Backend& backend) const override {
    const KnownTensor maps(backend, DType::kU8, {2 * kTensorMapBytes});
    KernelCall encode = BindTensorMaps(backend, known);
    for (KernelCall* each : {&encode, &call}) {
      RunOnServiceQueue(backend, std::move(each->With(maps.view(), MapPlaces{0, 1})));
    }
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
  constexpr std::string_view kSkip = "exit; //until sm90a";
  const size_t target = ptx.find(kTarget);
  Require<BuildFailure>(target != std::string::npos && ptx.find(kPrefix) != std::string::npos,
                        "this driver's program binary is not the sm_90 PTX that we can edit");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), 1, 'a');
  for (const std::string_view mark : {kSkip, kPrefix}) {
    for (size_t at = 0; (at = ptx.find(mark, at)) != std::string::npos;) ptx.erase(at, mark.size());
  }
  return ptx;
}

}  // namespace cleat::internal::opencl
