#include "device/lowering/softmax.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kHeldElements = 32;  // In each work-item's registers.

CompiledKernel& KernelFor(const Softmax& op, const Backend& backend) {
  const int64_t width = SuitsVectors(op.x) && SuitsVectors(op.y) ? kVectorWidth : 1;
  const std::string name =
      fmt::format("{} {} -> {} in {} by {}", op.logarithm ? "log_softmax" : "softmax", op.x.dtype,
                  op.y.dtype, op.arithmetic, width);
  return backend.Kernel(name, "softmax", [&] {
    ProgramSource source = backend.NewProgram(name, op.arithmetic);
    source.Define("X", op.x.dtype);
    source.Define("Y", op.y.dtype);
    DefineWidth(source, width);
    source.Define("HELD", kHeldElements / width);
    source.Define("LOGARITHM", op.logarithm);
    source.Include({"programs/lanes.cl", "ops/softmax.cl"});
    return source;
  });
}

}  // namespace

template <>
void Prepare(Softmax& op, const Backend& backend, Plan& plan) {
  if (op.x.count() == 0) return;
  if (op.length() > kMaxGroupSize * kHeldElements || !MakeRows(op)) return AddInPasses(op, plan);
  KernelCall call(KernelFor(op, backend));
  const int64_t group = call.group_size();
  // Short rows get more lanes than they need, so that neighbours read whole lines together.
  const auto lanes = std::bit_ceil<uint32_t>(
      std::max(CeilDiv(op.length(), kHeldElements), std::min<int64_t>(op.length() / 8, 16)));
  if (lanes > group) return AddInPasses(op, plan);
  for (const View* view : {&op.x, &op.y}) call.With(*view, view->offset, view->strides[0]);
  call.With(op.rows(), static_cast<uint32_t>(op.length()), lanes)
      .Over(CeilDiv(op.rows(), group / lanes), group)
      .AddTo(plan, "ops/softmax.cl");
}

}  // namespace cleat::internal::opencl
