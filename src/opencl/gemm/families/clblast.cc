// CLBlast, as it tunes itself or with a GemmKernel's numbers.
#include <clblast.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "device/lane.h"
#include "device/lowering/gemm.h"
#include "opencl/gemm/families/clblast_tunings.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kMostCallsForASum = 64;  // More would take minutes on llvmpipe.

constexpr int kLeastItems = 64;  // What its own tunings ask for at least, also for its copies.

clblast::Transpose TransposeOf(MatrixLayout layout) {
  return layout.transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

template <typename T>
size_t ScratchBytes(const Gemm& op, cl_command_queue queue) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  size_t bytes = 0;
  CheckClblast(
      clblast::GemmTempBufferSize<T>(clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b),
                                     op.m(), op.n(), op.k(), op.a.offset, a.pitch, op.b.offset,
                                     b.pitch, op.c.offset, LayoutOf(op.c).pitch, &queue, bytes),
      op.name);
  return bytes;
}

template <typename T>
clblast::StatusCode Enqueue(const Gemm& op, cl_command_queue queue, cl_mem scratch) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  const MatrixLayout c = LayoutOf(op.c);
  if (op.batches() > 1) {
    return clblast::GemmStridedBatched<T>(
        clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b), op.m(), op.n(), op.k(),
        static_cast<T>(op.alpha), BufferOf(op.a), op.a.offset, a.pitch, op.a.strides[0],
        BufferOf(op.b), op.b.offset, b.pitch, op.b.strides[0], static_cast<T>(op.beta),
        BufferOf(op.c), op.c.offset, c.pitch, op.c.strides[0], op.batches(), &queue);
  }
  return clblast::Gemm<T>(clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b), op.m(),
                          op.n(), op.k(), static_cast<T>(op.alpha), BufferOf(op.a), op.a.offset,
                          a.pitch, BufferOf(op.b), op.b.offset, b.pitch, static_cast<T>(op.beta),
                          BufferOf(op.c), op.c.offset, c.pitch, &queue, nullptr, scratch);
}

// A batch's operand that needs no padding or turning, CLBlast reads as if it were packed at the
// start of its buffer. This gives one that is. `lines` is [batches, k, m or n].
View SafeInBatch(std::string_view name, const View& lines, int64_t tile_k, int64_t tile,
                 Plan& plan) {
  const MatrixLayout layout = LayoutOf(lines);
  const int64_t k = lines.shape[1];
  const int64_t size = lines.shape[2];
  if (layout.transposed || layout.pitch != size || size % tile != 0 || k % tile_k != 0 ||
      (lines.offset == 0 && lines.strides[0] == k * size)) {
    return lines;
  }
  const View copy = plan.Scratch(lines.dtype, lines.shape);
  plan.Add({ConversionMap(name, copy, lines)});
  return copy;
}

// For one matrix of the call.
int64_t ScratchElements(const Gemm& call, const GemmKernel& kernel, const Backend& backend) {
  const std::lock_guard lock(ClblastTunings::mutex);
  ClblastTunings& tunings = ClblastTunings::For(backend.device, call.sums);
  if (tunings.TilingOf(kernel).IsDirect({call.m(), call.n(), call.k()})) return 0;
  tunings.Select(kernel, call);
  cl_command_queue queue = backend.runtime->service_queue()();
  const size_t bytes = call.sums == DType::kF64 ? ScratchBytes<double>(call, queue)
                                                : ScratchBytes<float>(call, queue);
  return static_cast<int64_t>(bytes / SizeOf(call.sums));
}

GemmAxis AxisToHalve(const Gemm& op) {
  if (op.batches() > 1) return GemmAxis::kBatch;
  if (op.m() >= std::max(op.n(), op.k())) return GemmAxis::kM;
  return op.n() >= op.k() ? GemmAxis::kN : GemmAxis::kK;
}

// Appends the op in pieces, none of which would take long enough for a watchdog.
void CutShort(const Gemm& op, const PhysicalDevice& device, std::vector<Gemm>& pieces) {
  const double most = kMostMultiplyAddsPerUnit * static_cast<double>(device.compute_units);
  if (!MayHaveWatchdog(device) || static_cast<double>(op.multiply_adds()) <= most)
    return pieces.push_back(op);
  for (const Gemm& half : HalvesOf(op, AxisToHalve(op))) CutShort(half, device, pieces);
}

// CLBlast casts sizes and offsets to int. If an op from LowerGemm would pass that, this adds it as
// two halves, or around copies of what lies too far into a block, and returns true.
bool TryFittingInt32(const Gemm& lowered, const GemmKernel& kernel, const Backend& backend,
                     Plan& plan) {
  constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();
  const auto is_far = [](const View& view) { return view.offset + view.Extent() > kMostElements; };
  const auto is_long = [](const View& view) {
    return std::max(view.Extent(), view.count()) > kMostElements;
  };
  if (is_long(lowered.a) || is_long(lowered.b) || is_long(lowered.c) ||
      lowered.batches() * ScratchElements(lowered, kernel, backend) > kMostElements) {
    AddInHalves(lowered, AxisToHalve(lowered), plan);
    return true;
  }
  if (!is_far(lowered.a) && !is_far(lowered.b) && !is_far(lowered.c)) return false;
  Gemm near = lowered;
  for (View* view : {&near.a, &near.b, &near.c}) {
    if (!is_far(*view)) continue;
    const View original = std::exchange(*view, plan.Scratch(view->dtype, view->shape));
    if (view != &near.c || near.beta != 0) plan.Add({ConversionMap(near.name, *view, original)});
  }
  plan.Add({near});
  if (is_far(lowered.c)) plan.Add({ConversionMap(near.name, lowered.c, near.c)});
  return true;
}

ClblastTiling TilingOf(const GemmKernel& kernel, DType dtype, const PhysicalDevice& device) {
  const std::lock_guard lock(ClblastTunings::mutex);
  return ClblastTunings::For(device, dtype).TilingOf(kernel);
}

// Turns an op from LowerGemm, in f32 or f64, into calls that CLBlast gets right. Adds the copies
// that they need to `plan`.
std::vector<Gemm> ClblastCalls(Gemm lowered, const GemmKernel& kernel, const PhysicalDevice& device,
                               Plan& plan) {
  const ClblastTiling tiling = TilingOf(kernel, lowered.sums, device);
  const int64_t step = std::min(lowered.k(), tiling.longest_k.value_or(lowered.k()));
  Require<Unsupported>(lowered.k() <= kMostCallsForASum * step,
                       "{}: llvmpipe ends loops after 65,535 turns, so CLBlast sums at most {} "
                       "terms there, not {}; use PoCL for OpenCL on the CPU",
                       lowered.name, kMostCallsForASum * step, lowered.k());
  int64_t together = lowered.batches();
  if (together > 1 && !tiling.IsDirect({lowered.m(), lowered.n(), step})) {
    // With GEMMK=1, its batched call pads k too little.
    if (tiling.tiles_registers || step < lowered.k()) {
      together = 1;
    } else {
      const auto [tile_m, tile_n, tile_k] = tiling.tile;
      if (LayoutOf(lowered.a).transposed) {
        lowered.a =
            SafeInBatch(lowered.name, lowered.a.Transposed(), tile_k, tile_m, plan).Transposed();
      }
      lowered.b = SafeInBatch(lowered.name, lowered.b, tile_k, tile_n, plan);
    }
  }
  std::vector<Gemm> calls;
  for (int64_t batch = 0; batch < lowered.batches(); batch += together) {
    for (int64_t begin = 0; begin < lowered.k(); begin += step) {
      Gemm& call = calls.emplace_back(lowered);
      for (View* view : {&call.a, &call.b, &call.c}) {
        *view = view->Sliced(0, batch, batch + together);
      }
      const int64_t end = std::min(begin + step, lowered.k());
      call.a = call.a.Sliced(2, begin, end);
      call.b = call.b.Sliced(1, begin, end);
      if (begin > 0) call.beta = 1;
    }
  }
  return calls;
}

// The launch of one call. Given no `scratch`, CLBlast allocates its own.
void EnqueueClblast(const Gemm& call, const GemmKernel& kernel, const PhysicalDevice& device,
                    cl_command_queue queue, cl_mem scratch) {
  const std::lock_guard lock(ClblastTunings::mutex);
  ClblastTunings& tunings = ClblastTunings::For(device, call.sums);
  std::string& build_failure = tunings.BuildFailureOf(kernel, call.batches() > 1);
  if (!build_failure.empty()) throw BuildFailure(build_failure);
  tunings.Select(kernel, call);
  try {
    CheckClblast(call.sums == DType::kF64 ? Enqueue<double>(call, queue, scratch)
                                          : Enqueue<float>(call, queue, scratch),
                 call.name);
  } catch (const BuildFailure& error) {
    build_failure = error.what();
    throw;
  }
}

void AddClblast(std::vector<Gemm> calls, const GemmKernel& kernel, const Backend& backend,
                Plan& plan) {
  int64_t most_elements = 0;
  for (const Gemm& call : calls) {
    // Its batched call takes no buffer.
    if (call.batches() > 1) continue;
    most_elements = std::max(most_elements, ScratchElements(call, kernel, backend));
  }
  const View scratch = most_elements > 0 ? plan.Scratch(calls[0].sums, {most_elements}) : View{};
  plan.Add(kernel.family->traits.launch_name,
           [calls = std::move(calls), kernel, scratch, &device = backend.device](Lane& lane) {
             for (const Gemm& call : calls) {
               // A watchdog may time all that comes together.
               if (&call != calls.data()) Check(clFlush(lane.queue()), "clFlush");
               EnqueueClblast(call, kernel, device, lane.queue(),
                              scratch.block != nullptr ? BufferOf(scratch) : nullptr);
             }
           });
}

GemmPath PathOf(const Gemm& call, const GemmKernel& kernel, const PhysicalDevice& device) {
  return {
      .kernel = kernel,
      .operands = call.sums,
      .a = {.is_k_major = !LayoutOf(call.a).transposed},
      .b = {.is_k_major = !LayoutOf(call.b.Transposed()).transposed},
      .is_batched = call.batches() > 1,
      .is_direct = TilingOf(kernel, call.sums, device).IsDirect({call.m(), call.n(), call.k()})};
}

class Clblast final : public GemmFamily {
 public:
  constexpr Clblast()
      : GemmFamily({.name = "CLBlast",
                    .launch_name = "CLBlast",
                    .table_name = "CLBLAST",
                    .provider = GemmProvider::kClblast,
                    .is_library = true}) {}

  bool KeepsRules(const GemmKernel& kernel, DType /*operands*/) const override {
    const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
    const auto is_power_of_two = [](unsigned value) { return std::has_single_bit(value); };
    return HasWholeBlocks(kernel) && is_power_of_two(m) && is_power_of_two(n) &&
           Divides(width, 8) && Divides(width, each_m) && Divides(width, each_n) && Divides(2, k) &&
           Divides(m / each_m, k) && Divides(n / each_n, k) && stages <= 1;
  }

  bool HasRoom(const GemmKernel& kernel, DType operands,
               const PhysicalDevice& device) const override {
    const int items = kernel.is_plain_clblast() ? 0 : ItemsOf(kernel);
    return std::max(items, kLeastItems) <= device.largest_group &&
           WidenedSliceBytes(kernel, operands) <= device.local_memory_bytes;
  }

  Ladders Candidates() const override {
    return {.m = {16, 32, 64, 128, 256},
            .n = {16, 32, 64, 128, 256},
            .k = {16, 32},
            .each_m = {2, 4, 8, 16},
            .each_n = {2, 4, 8, 16},
            .vector_width = {2, 4, 8},
            .stages = {0, 1}};
  }

  GemmKernel Seed(DType operands, const PhysicalDevice& device) const override {
    return SeedWithoutMatrixUnits(*this, operands, device);
  }

  std::string TryAdd(const Gemm& lowered, const GemmMethod& method, const Backend& backend,
                     Plan& plan) const override {
    const GemmKernel& kernel = method.kernel;
    if (TryFittingInt32(lowered, kernel, backend, plan)) return {};
    std::vector<Gemm> pieces;
    CutShort(lowered, backend.device, pieces);
    std::vector<Gemm> calls;
    for (const Gemm& piece : pieces)
      std::ranges::copy(ClblastCalls(piece, kernel, backend.device, plan),
                        std::back_inserter(calls));
    for (const Gemm& call : calls) {
      std::string failure = FailureOn(PathOf(call, kernel, backend.device), backend);
      if (!failure.empty()) return failure;
    }
    AddClblast(std::move(calls), kernel, backend, plan);
    return {};
  }

  // CLBlast chooses its kernels by the size, so the case has to be as large as the least call on
  // its path. Whole tiles at the start of their buffers skip its copies, and any others take them.
  void Check(const GemmPath& path, const Backend& backend) const override {
    const ClblastTiling tiling = TilingOf(path.kernel, path.operands, backend.device);
    const int64_t batches = path.is_batched ? 2 : 1;
    for (const bool is_ragged : {false, true}) {
      const auto [m, n, k] = tiling.SizesOnPath(path.is_direct, is_ragged);
      const int64_t offset = is_ragged ? 1 : 0;
      const Lines a(batches, m, k, kRowPeriod);
      const Lines b(batches, n, k, kColumnPeriod);
      const KnownTensor left = a.Upload(backend, path.operands, path.a.is_k_major, offset);
      const KnownTensor right = b.Upload(backend, path.operands, path.b.is_k_major, offset);
      const KnownTensor product(backend,
                                View::Packed(nullptr, path.operands, {batches, m, n}, offset));
      Gemm op{"MatMul", left.view(), right.view().Transposed(), product.view()};
      cl_command_queue queue = backend.runtime->service_queue()();
      EnqueueClblast(op, path.kernel, backend.device, queue, nullptr);
      if (is_ragged) {  // Twice the product, less the product.
        op.alpha = 2;
        op.beta = -1;
        EnqueueClblast(op, path.kernel, backend.device, queue, nullptr);
      }
      ExpectValues("product", product.Read(), ProductOf(a, b));
    }
  }
};

constexpr Clblast kClblast;

}  // namespace

const GemmFamily& ClblastFamily() { return kClblast; }

}  // namespace cleat::internal::opencl
