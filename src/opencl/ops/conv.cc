#include "device/lowering/conv.h"

#include "device/lowering/images.h"
#include "opencl/backend.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {

void LowerToGemms(Conv op, Plan& plan, const std::function<void(const Gemm&)>& multiply) {
  if (op.groups > 1) op = WithChannelSumsApart(std::move(op), plan);
  const DType operands = op.sums == ArithmeticFor(op.operands()) ? op.operands() : op.sums;
  LowerConv(op, {operands, kVectorWidth}, plan, multiply);
}

template <>
void Prepare(Conv& op, const Backend& backend, Plan& plan) {
  if (TryEmptyConv(op, plan)) return;
  if (op.IsDepthwise()) {
    op = WithChannelSumsApart(std::move(op), plan);
    if (TryDepthwise(op, backend, plan)) return;
  }
  LowerToGemms(std::move(op), plan,
               [&](const Gemm& gemm) { backend.dispatcher->Prepare(gemm, plan); });
}

}  // namespace cleat::internal::opencl
