#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Fours of a row for one lane: as many as it takes if there are enough lanes, and as it can hold.
constexpr int64_t kUsualFours = 4;
constexpr int64_t kMostHeldFours = 8;
// Backward, few work-groups make few partial sums. The most rows bound a running sum's error.
constexpr int64_t kBackwardGroupsPerComputeUnit = 2;
constexpr int64_t kMostRowsOfATeam = 256;

// As in cl/ops/norm.cl.
struct Matrix {
  int64_t offset = 0;
  int64_t pitch = 0;
};

// A matrix or vector that the op may have, and the macro that names its type.
struct Operand {
  const char* macro;
  std::optional<View> view;
};

std::array<Operand, 3> OperandsOf(const Norm& op) {
  if (op.gradient) return {{{"X", op.x}, {"DY", op.gradient->dy}, {"WEIGHT", op.gradient->weight}}};
  if (op.addends) return {{{"X", op.x}, {"A", (*op.addends)[0]}, {"B", (*op.addends)[1]}}};
  return {{{"X", op.x}, {"A", std::nullopt}, {"B", std::nullopt}}};
}

void AddOperand(KernelCall& call, const std::optional<View>& view) {
  call.With(view, view ? Matrix{view->offset, view->strides[0]} : Matrix{});
}

FormulaKernel FormulaOf(const Norm& op, const std::array<Operand, 3>& operands) {
  return {*op.epilogue, std::ranges::all_of(operands, [](const Operand& each) {
            return !each.view || SuitsVectors(*each.view);
          })};
}

int64_t LanesFor(const Norm& op, int64_t group) {
  return std::min(group, PowerOfTwoAtLeast(CeilDiv(op.length(), kUsualFours * kVectorWidth)));
}

int64_t HeldFours(const Norm& op, int64_t group) {
  const int64_t fours = CeilDiv(op.length(), LanesFor(op, group) * kVectorWidth);
  return fours <= kUsualFours ? fours : fours <= kMostHeldFours ? kMostHeldFours : 0;
}

struct NormKernel {
  CompiledKernel& compiled;
  int64_t group;
};

int64_t LargestGroup(const PhysicalDevice& device) {
  return std::min<int64_t>(kMaxGroupSize, std::bit_floor<uint64_t>(device.largest_group));
}

// For work-groups of at most `group`. A kernel that holds a row may need so many registers that the
// driver gives it smaller ones, in which each lane has more to hold.
NormKernel KernelFor(const Norm& op, const std::array<Operand, 3>& operands,
                     const FormulaKernel& formula, const Backend& backend, int64_t group) {
  const int64_t held = HeldFours(op, group);
  const bool sums_bias = op.gradient && op.gradient->by_bias;
  std::string key = formula.Key(op.centres() ? 'n' : 'N', op.epilogue->outputs);
  key += {static_cast<char>(held), static_cast<char>(sums_bias)};
  for (const auto& [macro, view] : operands) {
    if (view) key += fmt::format(" {} {}", macro, view->dtype);
  }
  CompiledKernel& kernel = backend.Kernel(key, "norm", [&] {
    ProgramSource source = formula.Source(backend, "norm", op.arithmetic());
    source.Define("STORE_OUTPUTS", formula.StoreStatements(op.epilogue->outputs));
    source.Define("CENTRES", op.centres());
    source.Define("SUMS_BIAS", sums_bias);
    source.Define("HELD", held);
    for (const auto& [macro, view] : operands) {
      if (view) source.Define(macro, view->dtype);
    }
    source.Include({"programs/lanes.cl", "ops/norm.cl"});
    return source;
  });
  const int64_t allowed = std::min(group, KernelCall(kernel).group_size());
  if (HeldFours(op, allowed) == held) return {kernel, allowed};
  return KernelFor(op, operands, formula, backend, allowed);
}

// `partials` is [parts, 2, fours of a row, 4].
void AddParameterGradients(const Norm& op, const View& partials, const Backend& backend,
                           Plan& plan) {
  const auto& [dy, weight, by_weight, by_bias] = *op.gradient;
  if (!by_weight && !by_bias) return;
  const std::array results = {by_weight.value_or(partials), by_bias.value_or(partials)};
  const std::string name =
      fmt::format("norm's parameters, {} and {} in {}{}", results[0].dtype, results[1].dtype,
                  op.arithmetic(), by_weight ? "" : ", no weight");
  KernelCall call(backend.Kernel(name, "add_parts", [&] {
    ProgramSource source = backend.NewProgram(name, op.arithmetic());
    source.Define("BY_WEIGHT", results[0].dtype);
    source.Define("BY_BIAS", results[1].dtype);
    source.Define("HAS_WEIGHT", op.gradient->by_weight.has_value());
    source.Include({"ops/norm_parameters.cl"});
    return source;
  }));
  constexpr int64_t kNarrowestBand = 4;
  const int64_t group = call.group_size();
  const int64_t lanes =
      std::min(CeilDiv(group, kNarrowestBand), PowerOfTwoAtLeast(CeilDiv(partials.shape[0], 8)));
  const auto size = [](int64_t value) { return static_cast<uint32_t>(value); };
  call.With(partials, size(partials.shape[0]), size(op.length()), size(lanes));
  for (const View& result : results) AddOperand(call, result);
  call.Over(CeilDiv(partials.shape[2], group / lanes) * (by_weight && by_bias ? 2 : 1), group)
      .AddTo(plan, "ops/norm_parameters.cl");
}

// The op with nothing fused to it, which leaves its result in `accumulator`.
Norm Alone(Norm op, const View& accumulator) {
  op.epilogue = StoringAccumulator(op.name, op.arithmetic(), accumulator);
  op.addends.reset();
  return op;
}

void AddApart(const Norm& op, Plan& plan) {
  if (op.addends) {
    Map sum{Formula(op.name, op.arithmetic(), op.x.shape)};
    const Expr first = sum.formula.Input((*op.addends)[0]);
    sum.Store(op.x, first + sum.formula.Input((*op.addends)[1]));
    plan.Add({std::move(sum)});
  }
  const View accumulator = plan.Scratch(op.arithmetic(), op.x.shape);
  plan.Add({Alone(op, accumulator)});
  plan.Add({ReadingAccumulator(*op.epilogue, accumulator)});
}

}  // namespace

template <>
void Prepare(Norm& op, const Backend& backend, Plan& plan) {
  const std::array operands = OperandsOf(op);
  const FormulaKernel formula = FormulaOf(op, operands);
  const int64_t largest = LargestGroup(backend.device);
  const auto [kernel, group] = KernelFor(op, operands, formula, backend, largest);
  // The order of the sums depends on the group, so a formula that changes it has to run apart.
  if (group < largest) {
    const Norm alone = Alone(op, View::Packed(nullptr, op.arithmetic(), op.x.shape));
    const std::array own = OperandsOf(alone);
    if (KernelFor(alone, own, FormulaOf(alone, own), backend, largest).group > group)
      return AddApart(op, plan);
  }

  KernelCall call = formula.Call(kernel);
  const int64_t lanes = LanesFor(op, group);
  AddOperand(call, op.x);
  call.With(op.mean, op.mean ? op.mean->offset : 0);
  call.With(op.rstd, op.rstd.offset, op.rows(), static_cast<uint32_t>(op.length()),
            static_cast<uint32_t>(lanes));
  for (const int i : {1, 2}) AddOperand(call, operands[i].view);
  const int64_t bands = CeilDiv(op.rows(), group / lanes);
  if (!op.gradient) {
    return call.WithScalar(op.arithmetic(), op.epsilon)
        .Over(bands, group)
        .AddTo(plan, "ops/norm.cl");
  }
  const int64_t turns =
      std::min(kMostRowsOfATeam,
               CeilDiv(bands, kBackwardGroupsPerComputeUnit * backend.device.compute_units));
  const int64_t groups = CeilDiv(bands, turns);
  const View partials =
      plan.Scratch(op.arithmetic(), {groups, 2, CeilDiv(op.length(), kVectorWidth), kVectorWidth});
  call.With(partials, static_cast<uint32_t>(turns)).Over(groups, group).AddTo(plan, "ops/norm.cl");
  AddParameterGradients(op, partials, backend, plan);
}

}  // namespace cleat::internal::opencl
