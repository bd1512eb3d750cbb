// Products through oneDNN and CBLAS.
#include <cblas.h>
#include <dnnl.h>

#include <algorithm>
#include <mutex>

#include "cpu/gemm.h"
#include "cpu/onednn.h"
#include "device/gemm_staging.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

int TeamFor(const Gemm& op, int threads) {
  return op.c.count() * op.k() < 2 * kProductsPerThread ? 1 : threads;
}

// For what no primitive does. dnnl_sgemm is the same in oneDNN 2 and 3.
void MultiplyF32(const Gemm& op, int threads) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  const ThreadCountScope scope(threads);
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', op.m(), op.n(), op.k(),
                 static_cast<float>(op.alpha), reinterpret_cast<const float*>(op.a.host()), a.pitch,
                 reinterpret_cast<const float*>(op.b.host()), b.pitch, static_cast<float>(op.beta),
                 reinterpret_cast<float*>(op.c.host()), LayoutOf(op.c).pitch);
  Require<OutOfMemory>(status != dnnl_out_of_memory, "{}: oneDNN is out of memory", op.name);
  Require<DeviceFailure>(status == dnnl_success, "{}: oneDNN failed with status {}", op.name,
                         static_cast<int>(status));
}

// OpenBLAS's own threads would fight OpenMP's for the cores, so it gets one and we split the work.
void MultiplyF64(const Gemm& op, int threads) {
  static std::once_flag once;
  std::call_once(once, [] {
    if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
  });
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  const auto flag = [](MatrixLayout layout) {
    return layout.transposed ? CblasTrans : CblasNoTrans;
  };
  const auto size = [](int64_t value) { return static_cast<int>(value); };
  const int axis = op.m() >= op.n() ? 1 : 2;
  const int64_t products_per_line = op.c.shape[3 - axis] * op.k();
  const ThreadCountScope scope(1);  // For an OpenBLAS that is built on OpenMP.
  ParallelFor(
      threads, op.c.shape[axis], std::max<int64_t>(kProductsPerThread / products_per_line, 8),
      [&](int64_t begin, int64_t end) {
        const View left = axis == 1 ? op.a.Sliced(1, begin, end) : op.a;
        const View right = axis == 2 ? op.b.Sliced(2, begin, end) : op.b;
        const View c = op.c.Sliced(axis, begin, end);
        cblas_dgemm(CblasRowMajor, flag(a), flag(b), size(c.shape[1]), size(c.shape[2]),
                    size(op.k()), op.alpha, reinterpret_cast<const double*>(left.host()),
                    size(a.pitch), reinterpret_cast<const double*>(right.host()), size(b.pitch),
                    op.beta, reinterpret_cast<double*>(c.host()), size(LayoutOf(op.c).pitch));
      });
}

}  // namespace

void PrepareWithLibrary(const Gemm& op, int threads, Plan& plan) {
  StageGemm(op, {.operands = op.sums}, plan, [&](const Gemm& staged) {
    const int team = TeamFor(staged, threads);
    if (staged.a.dtype == DType::kF64) {
      plan.Add("CBLAS", [=](Lane&) { MultiplyF64(staged, threads); });
    } else if (!TryMatmulPrimitive(staged, team, plan)) {
      plan.Add("oneDNN", [=](Lane&) { MultiplyF32(staged, team); });
    }
  });
}

bool TryNativeBf16(const Gemm& op, int threads, Plan& plan) {
  if (op.a.dtype != DType::kBF16 || op.sums != DType::kF32 || !HasNativeBf16()) return false;
  return plan.Attempt([&] {
    bool works = true;
    StageGemm(op, {.operands = DType::kBF16}, plan, [&](const Gemm& staged) {
      works = works && TryMatmulPrimitive(staged, TeamFor(staged, threads), plan);
    });
    return works;
  });
}

}  // namespace cleat::internal::cpu
