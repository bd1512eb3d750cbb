#include "base/arithmetic.h"
#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

template <>
void Prepare(Sort& op, const Backend& backend, Plan& plan) {
  constexpr int64_t kFirstRun = 128;
  using Rows = std::array<View, 2>;  // Values and their indices.
  const std::string name = fmt::format("sort {} {}", op.x.dtype, op.descends ? "down" : "up");
  const auto new_rows = [&] {
    return Rows{plan.Scratch(op.x.dtype, op.x.shape), plan.Scratch(DType::kI64, op.x.shape)};
  };
  Rows from = {op.x};
  std::optional<Rows> spare;
  for (int64_t sorted = kFirstRun;; sorted *= 2) {
    const bool merges = sorted > kFirstRun;
    const bool is_last = sorted >= op.length();
    const Rows to = is_last ? Rows{op.values, op.indices} : spare ? *spare : new_rows();
    KernelCall call(backend.Kernel(name, merges ? "merge_runs" : "rank_runs", [&] {
      ProgramSource source = backend.NewProgram(name, op.x.dtype);
      source.Define("DESCENDS", op.descends);
      source.Include({"ops/sort.cl"});
      return source;
    }));
    const std::array<int64_t, 8> pass = {op.x.count(),   op.length(),
                                         op.kept(),      merges ? sorted / 2 : sorted,
                                         from[0].offset, is_last ? op.kept() : op.length(),
                                         to[0].offset,   to[1].offset};
    call.With(pass, to[0], to[1], from[0]);
    if (merges) call.With(from[1]);
    call.Over(CeilDiv(op.x.count(), call.group_size()), call.group_size())
        .AddTo(plan, "ops/sort.cl");
    if (is_last) return;
    if (merges) spare = from;
    from = to;
  }
}

}  // namespace cleat::internal::opencl
