#include "device/lowering/norm.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kPartRows = 8;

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

CompiledKernel& KernelFor(const Norm& op, const std::array<Operand, 3>& operands,
                          const FormulaKernel& formula, const Backend& backend) {
  std::string key = formula.Key(op.centres() ? 'n' : 'N', op.epilogue->outputs);
  for (const auto& [macro, view] : operands) {
    if (view) key += fmt::format(" {} {}", macro, view->dtype);
  }
  return backend.Kernel(key, "norm", [&] {
    ProgramSource source = formula.Source(backend, "norm", op.arithmetic());
    source.Define("STORE_OUTPUTS", formula.StoreStatements(op.epilogue->outputs));
    source.Define("CENTRES", op.centres());
    for (const auto& [macro, view] : operands) {
      if (view) source.Define(macro, view->dtype);
    }
    source.Include({"programs/lanes.cl", "ops/norm.cl"});
    return source;
  });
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
  CompiledKernel& kernel = KernelFor(op, operands, formula, backend);
  const auto plain = [&]() -> CompiledKernel& {
    const Norm alone = Alone(op, View::Packed(nullptr, op.arithmetic(), op.x.shape));
    const std::array own = OperandsOf(alone);
    return KernelFor(alone, own, FormulaOf(alone, own), backend);
  };
  if (HasSmallerGroups(kernel, std::cref(plain), backend.device)) return AddApart(op, plan);

  KernelCall call = formula.Call(kernel);
  const int64_t group = call.group_size();
  const int64_t part_rows = std::min(kPartRows, group);
  // A lane takes up to eight fours, or more of a very long row.
  const int64_t wanted = std::bit_ceil<uint32_t>(CeilDiv(op.length(), kPartRows * kVectorWidth));
  const int64_t lanes = std::min(wanted, op.gradient ? group / part_rows : group);
  AddOperand(call, op.x);
  call.With(op.mean, op.mean ? op.mean->offset : 0);
  call.With(op.rstd, op.rstd.offset, op.rows(), static_cast<uint32_t>(op.length()),
            static_cast<uint32_t>(lanes));
  for (const int i : {1, 2}) AddOperand(call, operands[i].view);
  call.Over(CeilDiv(op.rows(), group / lanes), group);
  if (!op.gradient) return call.WithScalar(op.arithmetic(), op.epsilon).AddTo(plan, "ops/norm.cl");
  const View partials =
      plan.Scratch(op.arithmetic(), {CeilDiv(op.rows(), part_rows), 2, op.length()});
  call.With(partials, static_cast<uint32_t>(part_rows)).AddTo(plan, "ops/norm.cl");
  AddParameterGradients(op, partials, plan);
}

}  // namespace cleat::internal::opencl
