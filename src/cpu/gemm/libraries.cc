// Gemm through oneDNN and CBLAS.
#include <cblas.h>
#include <dnnl.h>

#include <algorithm>
#include <mutex>

#include "base/arithmetic.h"
#include "cpu/gemm/gemm.h"
#include "cpu/onednn.h"
#include "device/lowering/gemm.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

// Calls `add` with a band of the Gemm for each thread, and runs what it adds side by side.
void AddInBands(std::string_view how, const Gemm& op, int threads, Plan& plan,
                const std::function<void(const Gemm&)>& add) {
  constexpr int64_t kLinesPerUnit = 16;  // Whole vectors.
  const int axis = op.m() >= op.n() ? 1 : 2;
  const int64_t lines = op.c.shape[axis];
  const int64_t units = CeilDiv(lines, kLinesPerUnit);
  const int64_t bands = std::clamp<int64_t>(op.c.count() * op.k() / kMultiplyAddsPerThread, 1,
                                            std::min<int64_t>(threads, units));
  plan.AddSideBySide(how, static_cast<int>(bands), [&](int index) {
    Gemm band = op;
    for (View* view : {axis == 1 ? &band.a : &band.b, &band.c}) {
      *view = view->Sliced(axis, units * index / bands * kLinesPerUnit,
                           std::min(units * (index + 1) / bands * kLinesPerUnit, lines));
    }
    add(band);
  });
}

// For what no primitive does. dnnl_sgemm is the same in oneDNN 2 and 3.
void MultiplyF32(const Gemm& op) {
  const MatrixLayout a = LayoutOf(op.a);
  const MatrixLayout b = LayoutOf(op.b);
  const SingleThreadScope scope;
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', op.m(), op.n(), op.k(),
                 static_cast<float>(op.alpha), reinterpret_cast<const float*>(op.a.host()), a.pitch,
                 reinterpret_cast<const float*>(op.b.host()), b.pitch, static_cast<float>(op.beta),
                 reinterpret_cast<float*>(op.c.host()), LayoutOf(op.c).pitch);
  Require<OutOfMemory>(status != dnnl_out_of_memory, "{}: oneDNN is out of memory", op.name);
  Require<DeviceFailure>(status == dnnl_success, "{}: oneDNN failed with status {}", op.name,
                         static_cast<int>(status));
}

// OpenBLAS's own threads would fight ours for the cores, so it gets one.
void MultiplyF64(const Gemm& op) {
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
  const SingleThreadScope scope;  // For an OpenBLAS that is built on OpenMP.
  cblas_dgemm(CblasRowMajor, flag(a), flag(b), size(op.m()), size(op.n()), size(op.k()), op.alpha,
              reinterpret_cast<const double*>(op.a.host()), size(a.pitch),
              reinterpret_cast<const double*>(op.b.host()), size(b.pitch), op.beta,
              reinterpret_cast<double*>(op.c.host()), size(LayoutOf(op.c).pitch));
}

}  // namespace

void PrepareWithLibrary(const Gemm& op, int threads, Plan& plan) {
  const bool is_f64 = op.sums == DType::kF64;
  const std::string_view how = is_f64 ? "CBLAS" : "oneDNN";
  LowerGemm(op, {.operands = op.sums}, plan, [&](const Gemm& lowered) {
    AddInBands(how, lowered, threads, plan, [&](const Gemm& band) {
      if (!is_f64 && TryMatmulPrimitive(band, plan)) return;
      plan.Add(how, [=](Lane&) { is_f64 ? MultiplyF64(band) : MultiplyF32(band); });
    });
  });
}

bool TryNativeBf16(const Gemm& op, int threads, Plan& plan) {
  if (op.a.dtype != DType::kBF16 || op.sums != DType::kF32 || !HasNativeBf16()) return false;
  return plan.Attempt([&] {
    bool works = true;
    LowerGemm(op, {.operands = DType::kBF16}, plan, [&](const Gemm& lowered) {
      AddInBands("oneDNN, bf16", lowered, threads, plan,
                 [&](const Gemm& band) { works = works && TryMatmulPrimitive(band, plan); });
    });
    return works;
  });
}

}  // namespace cleat::internal::cpu
