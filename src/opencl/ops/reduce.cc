#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/ops/coalescing.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// A work-item takes at least this many turns before more lanes or segments are worth having...
constexpr int64_t kFewestTurns = 4;
// ...and at most this many, which bounds the rounding error of its running sum.
constexpr int64_t kMostTurns = 1024;
constexpr int64_t kGroupsPerComputeUnit = 16;
constexpr size_t kMostUnrolledNodes = 12;

// How cl/ops/reduce.cl shares out the elements of an output, which decides the order of additions.
// It must not depend on the formula or its operands, because fusion changes those.
struct Split {
  Split(int64_t outputs, int64_t length, bool across, int64_t group, const PhysicalDevice& device) {
    const int64_t wanted_groups = kGroupsPerComputeUnit * device.compute_units;
    const int64_t coalesced = CoalescedItems(device);
    const int64_t run = across ? 1 : kVectorWidth;
    const int64_t items = across ? CeilDiv(outputs, kVectorWidth) : outputs;
    const int64_t useful = PowerOfTwoAtLeast(CeilDiv(length, run * kFewestTurns));
    const int64_t wanted =
        across ? group / std::min({group, coalesced, PowerOfTwoAtLeast(items)})
               : std::max(coalesced, PowerOfTwoAtLeast(wanted_groups * group / items));
    lanes = std::min({group, useful, wanted});
    // Segments are powers of two, so that long sums of equal numbers stay exact.
    const int64_t bands = CeilDiv(items, group / lanes);
    const int64_t share = PowerOfTwoAtLeast(CeilDiv(length, CeilDiv(wanted_groups, bands)));
    segment = std::clamp(share, lanes * run * kFewestTurns * 8, lanes * run * kMostTurns);
    segments = CeilDiv(length, segment);
  }

  int64_t lanes;
  int64_t segment;
  int64_t segments;
};

ProgramSource SourceFor(const Reduce& op, bool across, const FormulaKernel& formula,
                        const Backend& backend) {
  ProgramSource source = formula.Source(backend, "reduce");
  const size_t nodes = op.formula.nodes.size();
  source.Define("ACROSS", across);
  source.Define("KEPT", op.output.rank());
  source.Define("SUM", op.kind == Reduce::Kind::kSum);
  source.Define("LARGEST", op.wants_largest());
  source.Define("GIVES_INDEX", op.gives_index());
  source.Define("RESULT", fmt::format("v{}", nodes - 1));
  source.Define("OUTPUT_BUFFER", fmt::format("buffer{}", op.formula.inputs.size()));
  source.Define("OUTPUT", op.output.dtype);
  const bool unrolls = backend.device.type == "GPU" && nodes <= kMostUnrolledNodes;
  source.Define("UNROLL", !unrolls ? 1 : across || formula.width() > 1 ? 8 : 2);
  source.Include({"ops/reduce.cl"});
  return source;
}

// For an op whose axes are simplified.
struct Program {
  CompiledKernel& Kernel(const char* name) const {
    return backend.Kernel(key, name, [&] { return SourceFor(op, across, formula, backend); });
  }

  const Reduce& op;
  const Backend& backend;
  const bool across = ReadsAcrossOutputs(op);
  const Shape order = AxesInReadingOrder(op, across);
  const Formula read = op.formula.Permuted(order);
  const View output = op.OutputOverDomain().Permuted(order);
  const FormulaKernel formula{read, std::array{&output}, /*allow_vectors=*/true};
  const std::string key =
      formula.Key('r') + std::string{static_cast<char>(op.kind),
                                     static_cast<char>(op.output.rank()), across ? 'a' : 'r'};
};

// The op over `values`, which hold its formula's results.
Reduce OverValues(Reduce op, bool across, const View& values) {
  op.formula = Formula(op.formula.name, op.type(), values.shape);
  op.formula.Input(values);
  op.across = across;
  SimplifyAxes(op);
  return op;
}

}  // namespace

template <>
void Prepare(Reduce& op, const Backend& backend, Plan& plan) {
  if (op.formula.domain.count() == 0) return plan.Add({EmptyReduction(op)});
  SimplifyAxes(op);
  const Program program{op, backend};
  const bool across = program.across;
  const FormulaKernel& formula = program.formula;
  CompiledKernel& kernel = program.Kernel("reduce");
  const auto plain = [&]() -> CompiledKernel& {
    const View values = View::Packed(nullptr, op.type(), op.formula.domain);
    return Program{OverValues(op, across, values), backend}.Kernel("reduce");
  };
  if (op.formula.nodes.size() > 1 && HasSmallerGroups(kernel, std::cref(plain), backend.device)) {
    const View values = plan.Scratch(op.type(), op.formula.domain);
    plan.Add({Map{op.formula, {{values, static_cast<NodeId>(op.formula.nodes.size() - 1)}}}});
    return plan.Add({OverValues(op, across, values)});
  }

  KernelCall first = formula.Call(kernel);
  const int64_t group = first.group_size();
  const int64_t outputs = op.output.count();
  const Split split(outputs, op.length(), across, group, backend.device);
  // Two words hold a Partial of any kind.
  const View partials =
      split.segments == 1 ? View{} : plan.Scratch(DType::kI64, {outputs, split.segments, 2});
  const auto with_shared_arguments = [&](KernelCall& call, int64_t lanes) -> KernelCall& {
    call.With(outputs).WithScalar(op.type(), op.divisor);
    return call.With(partials, split.segments, static_cast<uint32_t>(lanes));
  };

  const int64_t bands = CeilDiv(outputs / (across ? formula.width() : 1), group / split.lanes);
  with_shared_arguments(first, split.lanes)
      .With(op.length(), split.segment)
      .Over(bands * split.segments, group)
      .AddTo(plan, "ops/reduce.cl");
  if (split.segments == 1) return;
  KernelCall second = formula.Call(program.Kernel("reduce_partials"));
  const int64_t items = second.group_size();
  const int64_t lanes = std::min(items, PowerOfTwoAtLeast(CeilDiv(split.segments, kFewestTurns)));
  with_shared_arguments(second, lanes)
      .Over(CeilDiv(outputs, items / lanes), items)
      .AddTo(plan, "ops/reduce.cl");
}

}  // namespace cleat::internal::opencl
