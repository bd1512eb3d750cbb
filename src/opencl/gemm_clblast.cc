#include "opencl/gemm_clblast.h"

#include <clblast.h>

#include <limits>
#include <set>

#include "device/gemm_staging.h"
#include "device/lane.h"
#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

// CLBlast fills its tuning table and builds its programs on first use, with too little locking. Its
// calls only enqueue, so taking them one at a time costs little.
std::mutex clblast_mutex;

void CheckClblast(clblast::StatusCode status, std::string_view op) {
  if (status == clblast::StatusCode::kSuccess) return;
  ThrowStatus(static_cast<cl_int>(status), fmt::format("{}: CLBlast", op));
}

clblast::Transpose TransposeOf(MatrixLayout layout) {
  return layout.transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

void BeforeFirstUse(const PhysicalDevice& device, DType dtype) {
  static std::mutex mutex;
  static auto* seen = new std::set<std::pair<cl_device_id, DType>>;
  const std::lock_guard lock(mutex);
  if (seen->contains({device.id, dtype})) return;
  RepairClblastTuning(device, dtype);
  seen->emplace(device.id, dtype);
  Log(LogLevel::kInfo, "loading CLBlast's {} kernels for {}; the first time, this takes a while",
      dtype, device.name);
}

template <typename T>
void PrepareTyped(const Gemm& op, const Backend& backend, Plan& plan) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  const MatrixLayout c = LayoutOf(op.c);

  // Given no buffer, CLBlast would allocate one on every call.
  size_t scratch_bytes = 0;
  {
    const std::lock_guard lock(clblast_mutex);
    cl_command_queue queue = backend.runtime->service_queue()();
    CheckClblast(
        clblast::GemmTempBufferSize<T>(clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b),
                                       op.m(), op.n(), op.k(), op.a.offset, a.pitch, op.b.offset,
                                       b.pitch, op.c.offset, c.pitch, &queue, scratch_bytes),
        op.name);
  }
  // CLBlast casts sizes and offsets to int.
  int64_t farthest = op.batches() * static_cast<int64_t>(scratch_bytes / sizeof(T));
  for (const View* matrix : {&op.a, &op.b, &op.c}) {
    farthest = std::max(farthest, matrix->offset + matrix->Extent());
  }
  Require<Unsupported>(farthest <= std::numeric_limits<int32_t>::max(),
                       "{}: CLBlast reaches 2^31 - 1 elements into a block, and {} by {} needs {}",
                       op.name, op.a, op.b, farthest);

  if (op.batches() > 1) {
    return plan.Add("CLBlast", [=](Lane& lane) {
      const std::lock_guard lock(clblast_mutex);
      cl_command_queue queue = lane.queue();
      CheckClblast(
          clblast::GemmStridedBatched<T>(
              clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b), op.m(), op.n(), op.k(),
              static_cast<T>(op.alpha), BufferOf(op.a), op.a.offset, a.pitch, op.a.strides[0],
              BufferOf(op.b), op.b.offset, b.pitch, op.b.strides[0], static_cast<T>(op.beta),
              BufferOf(op.c), op.c.offset, c.pitch, op.c.strides[0], op.batches(), &queue),
          op.name);
    });
  }
  cl_mem scratch = BufferOf(plan.Scratch(DType::kU8, {static_cast<int64_t>(scratch_bytes)}));

  plan.Add("CLBlast", [=](Lane& lane) {
    const std::lock_guard lock(clblast_mutex);
    cl_command_queue queue = lane.queue();
    CheckClblast(
        clblast::Gemm<T>(clblast::Layout::kRowMajor, TransposeOf(a), TransposeOf(b), op.m(), op.n(),
                         op.k(), static_cast<T>(op.alpha), BufferOf(op.a), op.a.offset, a.pitch,
                         BufferOf(op.b), op.b.offset, b.pitch, static_cast<T>(op.beta),
                         BufferOf(op.c), op.c.offset, c.pitch, &queue, nullptr, scratch),
        op.name);
  });
}

}  // namespace

void RepairClblastTuning(const PhysicalDevice& device, DType dtype) {
  const auto precision =
      dtype == DType::kF64 ? clblast::Precision::kDouble : clblast::Precision::kSingle;
  const std::lock_guard lock(clblast_mutex);
  std::unordered_map<std::string, size_t> tuning;
  CheckClblast(clblast::RetrieveParameters(device.id, "Xgemm", precision, tuning), "Gemm");
  // Before CLBlast 1.6.3, its second kernel is wrong on tiles that are not square.
  if (tuning["GEMMK"] == 0 || tuning["MWG"] == tuning["NWG"]) return;
  tuning = {{"GEMMK", 0}, {"KREG", 1},  {"KWG", 32},  {"KWI", 2},  {"MDIMA", 8}, {"MDIMC", 8},
            {"MWG", 32},  {"NDIMB", 8}, {"NDIMC", 8}, {"NWG", 32}, {"SA", 0},    {"SB", 0},
            {"STRM", 0},  {"STRN", 0},  {"VWM", 4},   {"VWN", 4}};
  CheckClblast(clblast::OverrideParameters(device.id, "Xgemm", precision, tuning), "Gemm");
  Log(LogLevel::kInfo, "replaced CLBlast's tuning for {}, which can give wrong results",
      device.name);
}

void PrepareWithClblast(const Gemm& op, const Backend& backend, Plan& plan) {
  StageGemm(op, {.operands = op.sums, .takes_batches = true}, plan, [&](const Gemm& staged) {
    BeforeFirstUse(backend.device, staged.a.dtype);
    if (staged.a.dtype == DType::kF64) {
      PrepareTyped<double>(staged, backend, plan);
    } else {
      PrepareTyped<float>(staged, backend, plan);
    }
  });
}

}  // namespace cleat::internal::opencl
