#include "base/arithmetic.h"
#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

template <>
void Prepare(Scan& op, const Backend& backend, Plan& plan) {
  constexpr int64_t kRun = 64;
  const Shape& shape = op.x.shape;
  const Shape runs{shape[0], CeilDiv(shape[1], kRun), shape[2]};
  const std::string name = fmt::format("scan {} in {}", static_cast<int>(op.how), op.x.dtype);
  const auto call_of = [&](const char* kernel, const View& totals) {
    KernelCall call(backend.Kernel(name, kernel, [&] {
      ProgramSource source = backend.NewProgram(name, op.x.dtype);
      source.Define("COMBINATION", static_cast<int>(op.how));
      source.Define("RUN", kRun);
      source.Include({"programs/combination.cl", "ops/scan.cl"});
      return source;
    }));
    call.With(std::array<int64_t, 4>{runs.count(), shape[1], shape[2], op.reverses ? 1 : 0}, op.x,
              op.x.offset, totals);
    call.Over(CeilDiv(runs.count(), call.group_size()), call.group_size());
    return call;
  };
  const View totals = runs[1] > 1 ? plan.Scratch(op.x.dtype, runs) : op.x;
  if (runs[1] > 1) {
    call_of("total_runs", totals).AddTo(plan, "ops/scan.cl");
    plan.Add({Scan{op.name, op.how, totals, totals}});
  }
  call_of("scan_runs", totals).With(op.y, op.y.offset).AddTo(plan, "ops/scan.cl");
}

}  // namespace cleat::internal::opencl
