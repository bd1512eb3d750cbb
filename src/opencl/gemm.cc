// Chooses the provider.
#include "opencl/gemm_clblast.h"
#include "opencl/gemm_tensor_cores.h"
#include "opencl/gemm_tiled.h"

namespace cleat::internal::opencl {

void Prepare(const Gemm& op, const Backend& backend, Plan& plan) {
  using enum Backend::GemmChoice;
  if (backend.gemm == kAuto || backend.gemm == kTensorCores) {
    const std::string_view objection = backend.tensor_cores->ObjectionTo(op);
    if (objection.empty() && backend.tensor_cores->TryPrepare(op, plan)) return;
    Require<Unsupported>(backend.gemm == kAuto, "{}: the spec says `gemm: TENSOR_CORES`, but {}",
                         op.name, objection.empty() ? "no kernel passed its check" : objection);
  }
  const bool is_portable_first =
      backend.gemm == kPortable || (backend.gemm == kAuto && IsPortableFaster(backend.device));
  if (is_portable_first && backend.portable->TryPrepare(op, plan)) return;
  Require<Unsupported>(backend.gemm != kPortable,
                       "{}: the spec says `gemm: PORTABLE`, but no {} kernel of it works on {}",
                       op.name, op.sums, backend.device.name);
  PrepareWithClblast(op, backend, plan);
}

}  // namespace cleat::internal::opencl
