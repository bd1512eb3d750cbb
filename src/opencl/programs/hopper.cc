#include "opencl/programs/hopper.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>

#include "opencl/programs/known_case.h"
#include "opencl/runtime/buffers.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/queue_lane.h"

namespace cleat::internal::opencl {
namespace {

constexpr size_t kMostMatrices = 5;
constexpr int64_t kTensorMapBytes = 128;
constexpr size_t kTensorMapsOfALane = 16384;

// Of each matrix's map in the buffer. The first place is a counter's, so 0 means none.
using MapPlaces = std::array<uint16_t, 8>;

// As in cl/nvidia/tensor_maps.cl.
using Stored = std::array<int64_t, 8>;

Stored StoredFormOf(const View& matrix) {
  const auto& [shape, strides] = std::tie(matrix.shape, matrix.strides);
  return {matrix.offset, shape[3],   shape[2],   shape[1],
          shape[0],      strides[2], strides[1], strides[0]};
}

// The launch that writes their maps. It lacks the same last arguments.
KernelCall BindEncoding(const Backend& backend, std::span<const View> matrices) {
  const DType dtype = matrices[0].dtype;
  KernelCall call(backend.Kernel({'t', static_cast<char>(dtype)}, "encode_maps", [&] {
    ProgramSource source = backend.NewProgram("tensor maps", DType::kF32);
    source.Define("IS_F16", dtype == DType::kF16);
    IncludeHopper(source, dtype);
    source.Include({"nvidia/tensor_maps.cl"});
    return source;
  }));
  for (const View& matrix : matrices) call.With(matrix, StoredFormOf(matrix));
  for (size_t i = matrices.size(); i < kMostMatrices; ++i) call.With(View{}, Stored{});
  return call;
}

// Maps hold addresses and sizes, and take a launch to write, so each lane keeps its own. Its queue
// then orders their writes and reads.
class TensorMapTable final : public QueueLane::Attachment {
 public:
  struct Key {
    bool operator==(const Key&) const = default;

    uint64_t memory_id;
    int64_t dtype;
    Stored stored;
  };

  explicit TensorMapTable(const std::shared_ptr<Runtime>& runtime)
      : memory_(AllocateMemory(runtime, Place::kDevice, kTensorMapsOfALane * kTensorMapBytes)) {
    Require<OutOfMemory>(memory_ != nullptr, "Out of device memory for tensor maps");
  }

  void* buffer() const { return memory_->buffer; }

  // Calls write(places) first if any is missing, with the places of those alone.
  MapPlaces PlacesOf(std::span<const Key> keys,
                     const std::function<void(const MapPlaces&)>& write) {
    if (places_.size() + keys.size() >= kTensorMapsOfALane) places_.clear();
    MapPlaces places{};
    MapPlaces missing{};
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [entry, is_new] = places_.try_emplace(keys[i], places_.size() + 1);
      places[i] = entry->second;
      if (is_new) missing[i] = places[i];
    }
    try {
      if (missing != MapPlaces{}) write(missing);
    } catch (...) {
      places_.clear();
      throw;
    }
    return places;
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const { return XXH3_64bits(&key, sizeof key); }
  };

  std::unique_ptr<Memory> memory_;
  std::unordered_map<Key, uint16_t, Hash> places_;
};

}  // namespace

void IncludeWarps(ProgramSource& source, DType operands) {
  source.Define("IN_BYTES", SizeOf(operands));
  source.Define("IN_NAME", fmt::format("\"{}{}\"", operands == DType::kF32 ? "t" : "", operands));
  source.Include({"nvidia/warps.cl"});
}

void IncludeHopper(ProgramSource& source, DType operands) {
  source.rewrite_binary = RetargetToSm90a;
  IncludeWarps(source, operands);
  source.Include({"nvidia/hopper.cl"});
}

void AddWithTensorMaps(KernelCall call, std::span<const View> matrices, std::string_view how,
                       const Backend& backend, Plan& plan) {
  KernelCall encode = BindEncoding(backend, matrices);
  for (KernelCall* each : {&encode, &call}) each->With(View{}, MapPlaces{});
  std::array<const BlockImpl*, kMostMatrices> blocks{};
  std::array<TensorMapTable::Key, kMostMatrices> keys{};
  for (size_t i = 0; i < matrices.size(); ++i) {
    blocks[i] = matrices[i].block;
    keys[i] = {0, static_cast<int64_t>(matrices[i].dtype), StoredFormOf(matrices[i])};
  }
  plan.Add(how, [blocks, keys, count = matrices.size(), encode = std::move(encode),
                 call = std::move(call), &runtime = backend.runtime](Lane& lane) mutable {
    std::unique_ptr<QueueLane::Attachment>& kept = static_cast<QueueLane&>(lane).tensor_maps;
    if (!kept) kept = std::make_unique<TensorMapTable>(runtime);
    auto& table = static_cast<TensorMapTable&>(*kept);
    for (size_t i = 0; i < count; ++i) keys[i].memory_id = blocks[i]->memory().id;
    const auto write = [&](const MapPlaces& places) {
      encode.SetLast(table.buffer(), places);
      encode.Enqueue(lane.queue());
    };
    call.SetLast(table.buffer(), table.PlacesOf({keys.data(), count}, std::cref(write)));
    call.Enqueue(lane);
  });
}

void RunWithTensorMapsOnServiceQueue(KernelCall call, std::span<const View> matrices,
                                     const Backend& backend) {
  const KnownTensor maps(backend, DType::kU8, {(1 + kMostMatrices) * kTensorMapBytes});
  MapPlaces places{};
  std::iota(places.begin(), places.begin() + std::ssize(matrices), 1);
  KernelCall encode = BindEncoding(backend, matrices);
  for (KernelCall* each : {&encode, &call}) {
    RunOnServiceQueue(backend, std::move(each->With(maps.view(), places)));
  }
}

std::string RetargetToSm90a(std::string ptx) {
  constexpr std::string_view kTarget = ".target sm_90";
  constexpr std::string_view kPrefix = "//sm90a ";
  constexpr std::string_view kSkip = "exit; //until sm90a";
  const size_t target = ptx.find(kTarget);
  Require<BuildFailure>(target != std::string::npos && ptx.find(kPrefix) != std::string::npos,
                        "this driver's program binary is not the sm_90 PTX that we can edit");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), 1, 'a');
  // ptxas moves registers between warps only if it knows how many the kernel starts with.
  if (const size_t size = ptx.find(".reqntid");
      size < ptx.size() && ptx.find("setmaxnreg") < ptx.size()) {
    ptx.insert(size, ".minnctapersm 1\n");
  }
  for (const std::string_view mark : {kSkip, kPrefix}) {
    for (size_t at = 0; (at = ptx.find(mark, at)) != std::string::npos;) ptx.erase(at, mark.size());
  }
  return ptx;
}

}  // namespace cleat::internal::opencl
