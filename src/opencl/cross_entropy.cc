#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/kernel_call.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/cross_entropy.cl.
struct Steps {
  int64_t offset;
  int64_t row;
  int64_t column;
};

Steps StepsOf(const View& view) {
  return {view.offset, view.strides[0], view.rank() > 1 ? view.strides[1] : 0};
}

}  // namespace

void Prepare(const CrossEntropy& op, const Backend& backend, Plan& plan) {
  if (op.rows() == 0) return;
  const DType arithmetic = op.losses.dtype;
  const std::string name = fmt::format("cross_entropy {} {}", op.logits.dtype, op.labels.dtype);
  KernelCall call(backend.Kernel(name, "cross_entropy", [&] {
    ProgramSource source = backend.NewProgram(name, arithmetic);
    source.Define("LOAD", fmt::format("load_{}", op.logits.dtype));
    source.Define("STORE", fmt::format("store_{}", op.logits.dtype));
    source.Define("LABEL", ClTypeName(op.labels.dtype));
    source.Include({"fault.cl", "cross_entropy.cl"});
    return source;
  }));

  const int64_t group = call.group_size();
  const auto lanes = std::bit_ceil(static_cast<uint32_t>(std::min(op.classes(), group)));
  const View gradient = op.gradient.value_or(op.logits);
  for (const View* view : {&op.logits, &op.labels, &op.losses, &gradient}) {
    call.With(*view, StepsOf(*view));
  }
  call.With(static_cast<int>(op.gradient.has_value()), op.rows(), op.classes())
      .WithScalar(arithmetic, op.scale)
      .With(lanes)
      .WithFaultBuffer(backend)
      .Over(CeilDiv(op.rows(), group / lanes), group)
      .AddTo(plan, "cross_entropy.cl");
}

}  // namespace cleat::internal::opencl
