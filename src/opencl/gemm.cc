// Chooses the provider.
#include "opencl/gemm_clblast.h"
#include "opencl/gemm_tensor_cores.h"

namespace cleat::internal::opencl {

void Prepare(const Gemm& op, const Backend& backend, Plan& plan) {
  const bool suits_tensor_cores =
      op.sums == DType::kF32 &&
      (op.a.dtype == DType::kBF16 || (op.a.dtype == DType::kF32 && backend.allow_tf32));
  if (backend.gemm != Backend::GemmChoice::kClblast && suits_tensor_cores &&
      backend.tensor_cores->TryPrepare(op, plan)) {
    return;
  }
  Require<Unsupported>(
      backend.gemm != Backend::GemmChoice::kTensorCores,
      "{}: the spec says `gemm: TENSOR_CORES`, but {}", op.name,
      suits_tensor_cores
          ? backend.tensor_cores->Obstacle()
          : fmt::format("they take bf16, or f32 with `allow_tf32: true`; got {}", op.a.dtype));
  PrepareWithClblast(op, backend, plan);
}

}  // namespace cleat::internal::opencl
