#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// A work-item adds at least this many elements before more lanes or segments are worth having...
constexpr int64_t kFewestPerItem = 8;
// ...and at most this many, which bounds the rounding error of its running sum.
constexpr int64_t kMostPerItem = 2048;
constexpr int64_t kGroupsPerComputeUnit = 16;
constexpr int64_t kCoalescedItems = 32;

int64_t PowerOfTwoAtLeast(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

// One launch of cl/reduce.cl.
struct Pass {
  Pass(int64_t output_count, int64_t elements, bool is_across, int64_t group)
      : outputs(output_count), length(elements), segment(elements), across(is_across) {
    const int64_t most_lanes =
        across ? group / std::min({group, kCoalescedItems, PowerOfTwoAtLeast(outputs)}) : group;
    lanes = std::min(most_lanes, PowerOfTwoAtLeast(CeilDiv(length, kFewestPerItem)));
    bands = CeilDiv(outputs, group / lanes);
  }

  // Segments are powers of two, so that long sums of equal numbers stay exact.
  void Split(int64_t wanted_groups) {
    const int64_t share = PowerOfTwoAtLeast(CeilDiv(length, CeilDiv(wanted_groups, bands)));
    segment = std::clamp(share, lanes * kFewestPerItem * 8, lanes * kMostPerItem);
  }

  int64_t segments() const { return CeilDiv(length, segment); }

  int64_t outputs;
  int64_t length;
  int64_t segment;
  bool across;
  int64_t lanes;
  int64_t bands;
};

CompiledKernel& KernelFor(const Reduce& op, const FormulaKernel& formula, const Backend& backend) {
  std::string key = formula.Key('r');
  key += {static_cast<char>(op.fold), static_cast<char>(op.output.rank())};
  return backend.Kernel(key, "reduce", [&] {
    ProgramSource source = formula.Source(backend, "reduce");
    source.Define("KEPT", op.output.rank());
    source.Define("SUM", op.fold == Reduce::Fold::kSum);
    source.Define("LARGEST", op.wants_largest());
    source.Define("GIVES_INDEX", op.gives_index());
    source.Define("RESULT", fmt::format("v{}", op.formula.nodes.size() - 1));
    source.Define("OUTPUT_BUFFER", fmt::format("buffer{}", op.formula.inputs.size()));
    source.Define("OUTPUT", op.output.dtype);
    source.Include({"reduce.cl"});
    return source;
  });
}

}  // namespace

void Prepare(Reduce op, const Backend& backend, Plan& plan) {
  if (op.formula.domain.count() == 0) return plan.Add({EmptyReduction(op)});
  SimplifyAxes(op);
  const View output = op.OutputOverDomain();
  const FormulaKernel formula(op.formula, std::array{&output}, /*allow_vectors=*/false);
  CompiledKernel& kernel = KernelFor(op, formula, backend);
  const int64_t group = KernelCall(kernel).group_size();

  Pass first(op.output.count(), op.length(), ReadsAcrossOutputs(op), group);
  first.Split(kGroupsPerComputeUnit * backend.device.compute_units);
  _cl_mem* totals = nullptr;
  _cl_mem* bests = nullptr;
  if (first.segments() > 1) {
    const Shape partials{first.outputs, first.segments()};
    totals = BufferOf(plan.Scratch(op.type(), partials));
    if (op.fold != Reduce::Fold::kSum) bests = BufferOf(plan.Scratch(DType::kI64, partials));
  }

  const auto launch = [&](const Pass& pass, int reads_partials) {
    formula.Call(kernel)
        .With(pass.outputs, pass.length, pass.segment, static_cast<int>(pass.lanes),
              static_cast<int>(pass.across), reads_partials)
        .WithScalar(op.type(), op.divisor)
        .With(totals, bests)
        .Over(pass.bands * pass.segments(), group)
        .AddTo(plan, "reduce.cl");
  };
  launch(first, 0);
  if (first.segments() > 1) launch(Pass(first.outputs, first.segments(), false, group), 1);
}

}  // namespace cleat::internal::opencl
