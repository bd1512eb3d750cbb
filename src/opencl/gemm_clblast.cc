#include "opencl/gemm_clblast.h"

#include <clblast.h>

#include <limits>
#include <map>
#include <utility>

#include "device/lane.h"
#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

using Parameters = std::unordered_map<std::string, size_t>;

// CLBlast fills its tuning table and builds its programs on first use, with too little locking. Its
// calls only enqueue, so taking them one at a time costs little.
std::mutex clblast_mutex;

void CheckClblast(clblast::StatusCode status, std::string_view op) {
  if (status == clblast::StatusCode::kSuccess) return;
  Require<DeviceFailure>(status < clblast::StatusCode::kInvalidMatrixA ||
                             status > clblast::StatusCode::kInvalidMatrixC,
                         "{}: CLBlast could not get a buffer's size from the driver", op);
  ThrowStatus(static_cast<cl_int>(status), fmt::format("{}: CLBlast", op));
}

clblast::Transpose TransposeOf(MatrixLayout layout) {
  return layout.transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

Parameters XgemmParameters(const GemmKernel& kernel) {
  const auto [kind, m, n, k, each_m, each_n, width, stages] = kernel;
  return {{"GEMMK", 0},          {"KREG", 1},           {"KWG", k},       {"KWI", 2},
          {"MDIMA", m / each_m}, {"MDIMC", m / each_m}, {"MWG", m},       {"VWM", width},
          {"NDIMB", n / each_n}, {"NDIMC", n / each_n}, {"NWG", n},       {"VWN", width},
          {"SA", stages},        {"SB", stages},        {"STRM", stages}, {"STRN", stages}};
}

// CLBlast keeps one tuning for each device and precision, for the whole process. This switches it
// between what it came with and our kernels. Use it under the mutex.
class Tunings {
 public:
  static Tunings& For(const PhysicalDevice& device, DType dtype) {
    static auto* all = new std::map<std::pair<cl_device_id, DType>, Tunings>;
    return all->try_emplace({device.id, dtype}, device, dtype).first->second;
  }

  Tunings(const PhysicalDevice& device, DType dtype)
      : device_(device.id),
        precision_(dtype == DType::kF64 ? clblast::Precision::kDouble
                                        : clblast::Precision::kSingle) {
    CheckClblast(clblast::RetrieveParameters(device_, "Xgemm", precision_, own_xgemm_), "Gemm");
    CheckClblast(clblast::RetrieveParameters(device_, "GemmRoutine", precision_, own_routine_),
                 "Gemm");
    // Before CLBlast 1.6.3, its second kernel is wrong on tiles that are not square.
    if ((own_xgemm_["GEMMK"] != 0 && own_xgemm_["MWG"] != own_xgemm_["NWG"]) ||
        std::cmp_greater(own_xgemm_["MDIMC"] * own_xgemm_["NDIMC"], device.largest_group)) {
      own_xgemm_ = XgemmParameters({GemmKernel::Kind::kClblast, 32, 32, 32, 4, 4, 4, 0});
      Override("Xgemm", own_xgemm_);
      Log(LogLevel::kInfo, "replaced CLBlast's tuning for {}, which can fail there", device.name);
    }
    FitGroups("Copy", "COPY_DIMX", "COPY_DIMY", device);
    FitGroups("Pad", "PAD_DIMX", "PAD_DIMY", device);
    FitGroups("Transpose", "TRA_DIM", "TRA_DIM", device);
    FitGroups("Padtranspose", "PADTRA_TILE", "PADTRA_TILE", device);
    Log(LogLevel::kInfo, "loading CLBlast's {} kernels for {}; the first time, this takes a while",
        dtype, device.name);
  }

  void Select(const GemmKernel& kernel) {
    if (kernel == selected_) return;
    // Its other kernel, for small products, would ignore our parameters.
    const Parameters always_xgemm = {{"XGEMM_MIN_INDIRECT_SIZE", 0}};
    Override("Xgemm", kernel.is_plain_clblast() ? own_xgemm_ : XgemmParameters(kernel));
    Override("GemmRoutine", kernel.is_plain_clblast() ? own_routine_ : always_xgemm);
    selected_ = kernel;
  }

 private:
  void Override(const char* name, const Parameters& parameters) {
    CheckClblast(clblast::OverrideParameters(device_, name, precision_, parameters), "Gemm");
  }

  // CLBlast tunes its kernels for a kind of device, whatever the limit on work-groups of this one.
  void FitGroups(const char* name, const char* x, const char* y, const PhysicalDevice& device) {
    Parameters parameters;
    CheckClblast(clblast::RetrieveParameters(device_, name, precision_, parameters), "Gemm");
    if (std::cmp_less_equal(parameters[x] * parameters[y], device.largest_group)) return;
    parameters[x] = parameters[y] = 8;
    Override(name, parameters);
  }

  cl_device_id device_;
  clblast::Precision precision_;
  Parameters own_xgemm_;
  Parameters own_routine_;
  GemmKernel selected_;
};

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

}  // namespace

void EnqueueClblast(const Gemm& staged, const GemmKernel& kernel, const PhysicalDevice& device,
                    cl_command_queue queue, cl_mem scratch) {
  const std::lock_guard lock(clblast_mutex);
  Tunings::For(device, staged.sums).Select(kernel);
  CheckClblast(staged.sums == DType::kF64 ? Enqueue<double>(staged, queue, scratch)
                                          : Enqueue<float>(staged, queue, scratch),
               staged.name);
}

void AddClblast(const Gemm& staged, const GemmKernel& kernel, const Backend& backend, Plan& plan) {
  int64_t scratch_bytes = 0;
  {
    const std::lock_guard lock(clblast_mutex);
    Tunings::For(backend.device, staged.sums).Select(kernel);
    cl_command_queue queue = backend.runtime->service_queue()();
    scratch_bytes =
        static_cast<int64_t>(staged.sums == DType::kF64 ? ScratchBytes<double>(staged, queue)
                                                        : ScratchBytes<float>(staged, queue));
  }
  // CLBlast casts sizes and offsets to int.
  int64_t farthest = staged.batches() * (scratch_bytes / static_cast<int64_t>(SizeOf(staged.sums)));
  for (const View* matrix : {&staged.a, &staged.b, &staged.c}) {
    farthest = std::max(farthest, matrix->offset + matrix->Extent());
  }
  Require<Unsupported>(farthest <= std::numeric_limits<int32_t>::max(),
                       "{}: CLBlast reaches 2^31 - 1 elements into a block, and {} by {} needs {}",
                       staged.name, staged.a, staged.b, farthest);

  // Its batched call takes no buffer.
  cl_mem scratch =
      staged.batches() > 1 ? nullptr : BufferOf(plan.Scratch(DType::kU8, {scratch_bytes}));
  plan.Add("CLBlast", [=, &device = backend.device](Lane& lane) {
    EnqueueClblast(staged, kernel, device, lane.queue(), scratch);
  });
}

}  // namespace cleat::internal::opencl
