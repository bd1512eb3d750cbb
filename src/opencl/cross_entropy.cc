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

void AddOperand(KernelCall& call, const std::optional<View>& view) {
  if (!view) {
    call.With(static_cast<_cl_mem*>(nullptr), Steps{-1, 0, 0});
  } else {
    call.With(*view,
              Steps{view->offset, view->strides[0], view->rank() > 1 ? view->strides[1] : 0});
  }
}

}  // namespace

void Prepare(const CrossEntropy& op, const Backend& backend, Plan& plan) {
  if (op.rows() == 0) return;
  const DType arithmetic = op.losses.dtype;
  const std::string name =
      fmt::format("cross_entropy {} {} in {}", op.logits.dtype, op.labels.dtype, arithmetic);
  KernelCall call(backend.Kernel(name, "cross_entropy", [&] {
    ProgramSource source = backend.NewProgram(name, arithmetic);
    source.Define("LOGIT", op.logits.dtype);
    source.Define("LABEL", op.labels.dtype);
    source.Include({"fault.cl", "lanes.cl", "cross_entropy.cl"});
    return source;
  }));

  const int64_t group = call.group_size();
  const auto lanes = std::bit_ceil(static_cast<uint32_t>(std::min(op.classes(), group)));
  for (const View& view : {op.logits, op.labels, op.losses}) AddOperand(call, view);
  AddOperand(call, op.gradient);
  AddOperand(call, op.weights);
  call.With(static_cast<int>(op.weights_divide))
      .With(static_cast<int>(op.ignored_label.has_value()), op.ignored_label.value_or(0))
      .With(op.rows(), op.classes())
      .WithScalar(arithmetic, op.scale)
      .With(lanes)
      .WithFaultBuffer(backend)
      .Over(CeilDiv(op.rows(), group / lanes), group)
      .AddTo(plan, "cross_entropy.cl");
}

}  // namespace cleat::internal::opencl
