#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {

template <>
void Prepare(Resample& op, const Backend& backend, Plan& plan) {
  const auto [y, lines, firsts, weights] = op.Operands();
  const int64_t step = op.x.strides[op.axis];
  const int last = y.rank() - 1;
  const bool shares_weights = lines.strides[last] == 1 && firsts.strides[last] == 0;
  Formula result(op.name, y.dtype, y.shape);
  result.Input(y);
  FormulaKernel formula(result, std::array{&lines, &firsts, &weights},
                        shares_weights && step % kVectorWidth == 0);
  formula.Reach(op.x);
  formula.Reach(op.weights);
  KernelCall call = formula.Call(backend.Kernel(formula.Key('R'), "resample", [&] {
    ProgramSource source = formula.Source(backend, "resample");
    source.Include({"ops/resample.cl"});
    return source;
  }));
  call.With(y.count(), op.taps(), step)
      .Over(CeilDiv(y.count(), call.group_size() * formula.width()), call.group_size())
      .AddTo(plan, "ops/resample.cl");
}

}  // namespace cleat::internal::opencl
