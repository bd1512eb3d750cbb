#include "device/lowering/conv.h"

#include "device/lowering/images.h"
#include "opencl/backend.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {

template <>
void Prepare(Conv& op, const Backend& backend, Plan& plan) {
  if (TryEmptyConv(op, plan)) return;
  if (op.groups > 1) op = WithChannelSumsApart(std::move(op), plan);
  if (op.groups > 1 && op.IsDepthwise() && TryDepthwise(op, backend, plan)) return;
  const DType operands = op.sums == ArithmeticFor(op.operands()) ? op.operands() : op.sums;
  LowerConv(op, {operands, kVectorWidth}, plan,
            [&](const Gemm& gemm) { backend.dispatcher->Prepare(gemm, plan); });
}

}  // namespace cleat::internal::opencl
