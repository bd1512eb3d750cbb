// CLBlast, as it tunes itself or with a GemmKernel's numbers.
#include <clblast.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "device/lane.h"
#include "device/lowering/gemm.h"
#include "opencl/gemm/family.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

using Parameters = std::unordered_map<std::string, size_t>;

// Nothing tells when llvmpipe cuts CLBlast's loops short. So there a call sums no more than this,
// which its check does too.
constexpr int64_t kLongestSumOnLlvmpipe = 1024;
constexpr int64_t kMostCallsForASum = 64;  // More would take minutes there.

constexpr int kLeastItems = 64;  // What its own tunings ask for at least, also for its copies.

// How CLBlast goes about Gemms with one tuning. Small ones take its direct kernel. Others are
// padded to whole tiles and turned, by copies that it skips where it can.
struct ClblastTiling {
  using Sizes = std::array<int64_t, 3>;  // m, n and k.

  bool IsDirect(Sizes sizes) const;

  // Of a small Gemm on that path that has several tiles, all whole or else ragged at the edges.
  // Where k has a limit, it is as long as that allows.
  Sizes SizesOnPath(bool is_direct, bool is_ragged) const;

  int64_t least_indirect_side;  // Of a cube.
  int64_t direct_tile;
  Sizes tile;
  bool tiles_registers;              // GEMMK=1.
  std::optional<int64_t> longest_k;  // Of one call.
};

bool ClblastTiling::IsDirect(Sizes sizes) const {
  const int64_t side = least_indirect_side;
  return sizes[0] * sizes[1] * sizes[2] < side * side * side;
}

ClblastTiling::Sizes ClblastTiling::SizesOnPath(bool is_direct, bool is_ragged) const {
  const Sizes steps = is_direct ? Sizes{direct_tile, direct_tile, direct_tile} : tile;
  const Sizes lacking = is_ragged ? Sizes{3, 5, 1} : Sizes{};
  Sizes sizes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t least = std::max({2 * steps[i], is_direct ? 0 : least_indirect_side, int64_t{8}});
    sizes[i] = (i == 2 && longest_k ? *longest_k : RoundUp(least, steps[i])) - lacking[i];
  }
  while (!is_direct && IsDirect(sizes)) {
    for (const size_t i : {0, 1}) sizes[i] += steps[i];
  }
  for (int64_t& size : sizes) {
    while (is_direct && !IsDirect(sizes) && size > 1) size /= 2;
  }
  return sizes;
}

// CLBlast fills its tuning table and builds its programs on first use, with too little locking. Its
// calls only enqueue, so taking them one at a time costs little.
std::mutex clblast_mutex;

void CheckStatus(clblast::StatusCode status, std::string_view op) {
  if (status == clblast::StatusCode::kSuccess) return;
  Require<DeviceFailure>(status < clblast::StatusCode::kInvalidMatrixA ||
                             status > clblast::StatusCode::kInvalidMatrixC,
                         "{}: CLBlast could not get a buffer's size from the driver", op);
  Require<BuildFailure>(status != clblast::StatusCode::kOpenCLBuildProgramFailure &&
                            static_cast<cl_int>(status) != CL_INVALID_BUILD_OPTIONS,
                        "CLBlast's kernels did not build: {}",
                        StatusName(static_cast<cl_int>(status)));
  ThrowStatus(static_cast<cl_int>(status), fmt::format("{}: CLBlast", op));
}

clblast::Transpose TransposeOf(MatrixLayout layout) {
  return layout.transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

Parameters XgemmParameters(const GemmKernel& kernel) {
  const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
  return {{"GEMMK", 0},          {"KREG", 1},           {"KWG", k},       {"KWI", 2},
          {"MDIMA", m / each_m}, {"MDIMC", m / each_m}, {"MWG", m},       {"VWM", width},
          {"NDIMB", n / each_n}, {"NDIMC", n / each_n}, {"NWG", n},       {"VWN", width},
          {"SA", stages},        {"SB", stages},        {"STRM", stages}, {"STRN", stages}};
}

// CLBlast keeps one tuning for each device and precision, for the whole process, and the program
// may change it too. This sets what it came with, or one of our kernels. Use it under the mutex.
class Tunings {
 public:
  static Tunings& For(const PhysicalDevice& device, DType dtype) {
    static auto* all = new std::map<std::pair<cl_device_id, DType>, Tunings>;
    return all->try_emplace({device.id, dtype}, device, dtype).first->second;
  }

  Tunings(const PhysicalDevice& device, DType dtype)
      : device_(device),
        precision_(dtype == DType::kF64 ? clblast::Precision::kDouble
                                        : clblast::Precision::kSingle) {
    Tuning own;
    for (const char* name :
         {"GemmRoutine", "XgemmDirect", "Xgemm", "Copy", "Pad", "Transpose", "Padtranspose"}) {
      own[name] = Retrieve(name);
    }
    // Before CLBlast 1.6.3, its second kernel is wrong on tiles that are not square.
    if (Parameters& xgemm = own["Xgemm"]; (xgemm["GEMMK"] != 0 && xgemm["MWG"] != xgemm["NWG"]) ||
                                          !FitsGroup(xgemm["MDIMC"] * xgemm["NDIMC"])) {
      xgemm = XgemmParameters({&ClblastFamily(), 32, 32, 32, 4, 4, 4, 0});
      Log(LogLevel::kInfo, "replaced CLBlast's tuning for {}, which can fail there", device.name);
    }
    ShrinkGroups(own["Copy"], "COPY_DIMX", "COPY_DIMY");
    ShrinkGroups(own["Pad"], "PAD_DIMX", "PAD_DIMY");
    ShrinkGroups(own["Transpose"], "TRA_DIM", "TRA_DIM");
    ShrinkGroups(own["Padtranspose"], "PADTRA_TILE", "PADTRA_TILE");
    Add({}, std::move(own));
    Log(LogLevel::kInfo, "loading CLBlast's {} kernels for {}; the first time, this takes a while",
        dtype, device.name);
  }

  const ClblastTiling& TilingOf(const GemmKernel& kernel) { return EntryFor(kernel).tiling; }

  // The checks and the scratch hold for one tuning only, so this looks at every call.
  void Select(const GemmKernel& kernel, const Gemm& call) {
    Entry& entry = EntryFor(kernel);
    const bool is_direct = entry.tiling.IsDirect({call.m(), call.n(), call.k()});
    const auto is_set = [&](const char* name) { return Retrieve(name) == entry.tuning[name]; };
    if (is_direct && selected_ == kernel && is_set("GemmRoutine") && is_set("XgemmDirect")) return;
    selected_.reset();
    for (const auto& [name, parameters] : entry.tuning) {
      if (Retrieve(name) == parameters) continue;
      CheckStatus(clblast::OverrideParameters(device_.id, name, precision_, parameters), "Gemm");
    }
    selected_ = kernel;
  }

  // Empty unless the program has failed to build, which CLBlast would try again at every call.
  std::string& BuildFailureOf(const GemmKernel& kernel, bool is_batched) {
    return EntryFor(kernel).build_failures[is_batched ? 1 : 0];
  }

 private:
  using Tuning = std::map<std::string, Parameters>;

  struct Entry {
    Tuning tuning;
    ClblastTiling tiling;
    std::array<std::string, 2> build_failures = {};
  };

  Entry& EntryFor(const GemmKernel& kernel) {
    if (const auto known = entries_.find(kernel); known != entries_.end()) return known->second;
    Tuning tuning = entries_.at({}).tuning;
    tuning["Xgemm"] = XgemmParameters(kernel);
    // Its other kernel, for small Gemms, would ignore our parameters.
    tuning["GemmRoutine"]["XGEMM_MIN_INDIRECT_SIZE"] = 0;
    return Add(kernel, std::move(tuning));
  }

  Entry& Add(const GemmKernel& kernel, Tuning tuning) {
    const auto get = [&](const char* name, const char* parameter) {
      return static_cast<int64_t>(tuning[name][parameter]);
    };
    const ClblastTiling tiling{
        get("GemmRoutine", "XGEMM_MIN_INDIRECT_SIZE"),
        get("XgemmDirect", "WGD"),
        {get("Xgemm", "MWG"), get("Xgemm", "NWG"), get("Xgemm", "KWG") * get("Xgemm", "KREG")},
        get("Xgemm", "GEMMK") != 0,
        device_.cuts_loops ? std::optional(kLongestSumOnLlvmpipe) : std::nullopt};
    return entries_[kernel] = {std::move(tuning), tiling};
  }

  Parameters Retrieve(const std::string& name) const {
    Parameters parameters;
    CheckStatus(clblast::RetrieveParameters(device_.id, name, precision_, parameters), "Gemm");
    return parameters;
  }

  bool FitsGroup(size_t items) const { return std::cmp_less_equal(items, device_.largest_group); }

  // CLBlast tunes its kernels for a kind of device, whatever the limit on work-groups of this one.
  void ShrinkGroups(Parameters& parameters, const char* x, const char* y) const {
    if (!FitsGroup(parameters[x] * parameters[y])) parameters[x] = parameters[y] = 8;
  }

  const PhysicalDevice& device_;
  clblast::Precision precision_;
  std::map<GemmKernel, Entry> entries_;
  std::optional<GemmKernel> selected_;
};

template <typename T>
size_t ScratchBytes(const Gemm& op, cl_command_queue queue) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  size_t bytes = 0;
  CheckStatus(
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
  const std::lock_guard lock(clblast_mutex);
  Tunings& tunings = Tunings::For(backend.device, call.sums);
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
    return AddInHalves(lowered, AxisToHalve(lowered), plan), true;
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
  const std::lock_guard lock(clblast_mutex);
  return Tunings::For(device, dtype).TilingOf(kernel);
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
  const std::lock_guard lock(clblast_mutex);
  Tunings& tunings = Tunings::For(device, call.sums);
  std::string& build_failure = tunings.BuildFailureOf(kernel, call.batches() > 1);
  if (!build_failure.empty()) throw BuildFailure(build_failure);
  tunings.Select(kernel, call);
  try {
    CheckStatus(call.sums == DType::kF64 ? Enqueue<double>(call, queue, scratch)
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
  cl_mem scratch =
      most_elements > 0 ? BufferOf(plan.Scratch(calls[0].sums, {most_elements})) : nullptr;
  plan.Add(kernel.family->traits.launch_name,
           [calls = std::move(calls), kernel, scratch, &device = backend.device](Lane& lane) {
             for (const Gemm& call : calls) {
               EnqueueClblast(call, kernel, device, lane.queue(), scratch);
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
                     State* /*state*/, Plan& plan) const override {
    const GemmKernel& kernel = method.kernel;
    if (TryFittingInt32(lowered, kernel, backend, plan)) return {};
    std::vector<Gemm> calls = ClblastCalls(lowered, kernel, backend.device, plan);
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
