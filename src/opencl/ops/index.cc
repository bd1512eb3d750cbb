#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Only a GPU gains from many more work-items than it has compute units.
constexpr int64_t kItemsPerGpuUnit = 1024;

// Of a line, which one work-item walks alone. Drivers cut off a kernel that loops for too long.
constexpr int64_t kMostIndicesPerLaunch = 1 << 15;

// Past this, it is quicker to sort a line than to have many work-items read all of it.
constexpr int64_t kLongestUnsortedLine = 1024;

// To move bits, one type of each size will do.
DType BitsOf(DType dtype) {
  if (SizeOf(dtype) >= 4) return SizeOf(dtype) == 8 ? DType::kI64 : DType::kI32;
  return SizeOf(dtype) == 2 ? DType::kBF16 : DType::kU8;
}

bool ScattersRows(const Index& op) {
  constexpr int64_t kShortestRow = 32;
  const Shape& shape = op.values.shape;
  return op.scatters && shape.rank() == 3 && op.axis == 1 && shape[0] == 1 &&
         shape[2] >= kShortestRow && op.indices.strides[2] == 0;
}

// The indices in order along the op's axis, and where each came from.
std::array<View, 2> SortIndices(const Index& op, Plan& plan) {
  Shape order;
  for (int axis = 0; axis < op.indices.rank(); ++axis) {
    if (axis != op.axis) order.push_back(axis);
  }
  order.push_back(op.axis);
  const View distinct = op.indices.WithoutRepeats(op.axis).Permuted(order);
  const View keys = plan.Scratch(DType::kI64, distinct.shape);
  Map map{Formula(op.name, DType::kI64, keys.shape)};
  const Expr index = map.formula.Input(distinct);
  map.Store(keys,
            index + IsLess(index, 0) * IsAtMost(op.wraps() ? -op.limit() : 0, index) * op.limit());
  plan.Add({std::move(map)});
  std::array sorted = {plan.Scratch(DType::kI64, keys.shape),
                       plan.Scratch(DType::kI64, keys.shape)};
  plan.Add({Sort{op.name, keys, sorted[0], sorted[1]}});
  Shape back = order;
  for (int axis = 0; axis < order.rank(); ++axis) back[static_cast<int>(order[axis])] = axis;
  for (View& view : sorted) view = view.Permuted(back).BroadcastTo(op.name, op.values.shape);
  return sorted;
}

// With the arguments that all the kernels have.
KernelCall IndexCall(const Index& op, const char* kernel, std::span<const View> sorted,
                     int64_t units, const Backend& backend) {
  View line_starts = op.table;
  line_starts.strides[op.axis] = 0;
  std::vector<const View*> others = {&op.values, &line_starts};
  for (const View& view : sorted) others.push_back(&view);
  Formula indices(op.name, DType::kI64, op.values.shape);
  indices.Input(op.indices);
  FormulaKernel formula(indices, others, /*allow_vectors=*/false);
  formula.Reach(op.table);
  const int combination = static_cast<int>(op.scatters.value_or(Combination::kLast));
  const std::string key =
      fmt::format("{}{}{}{}", formula.Key('i'), op.axis, combination, static_cast<int>(op.fault));
  KernelCall call = formula.Call(backend.Kernel(key, kernel, [&] {
    ProgramSource source = formula.Source(backend, "index");
    source.Define("AXIS", op.axis);
    source.Define("FAULT", static_cast<int>(op.fault));
    source.Define("COMBINATION", combination);
    source.Define("INDICES", op.indices.dtype);
    source.Define("VALUES", op.values.dtype);
    source.Include({"programs/fault.cl", "programs/combination.cl", "ops/index.cl"});
    return source;
  }));
  call.With(units, op.limit(), op.table.strides[op.axis]).WithFaultBuffer(backend);
  return call;
}

void AddScatter(const Index& op, const Backend& backend, Plan& plan) {
  const int64_t length = op.values.shape[op.axis];
  const int64_t lines = op.values.count() / length;
  const int64_t inner = PackedStrides(op.values.shape)[op.axis];
  const PhysicalDevice& device = backend.device;
  const int64_t wanted = device.compute_units * (device.type == "GPU" ? kItemsPerGpuUnit : 1);
  const int64_t parts = PowerOfTwoAtLeast(std::min({CeilDiv(wanted, lines), op.limit(), length}));
  const bool by_rows = ScattersRows(op);
  const bool sorts = !by_rows && length > std::max(kLongestUnsortedLine, lines);
  KernelCall call = sorts ? IndexCall(op, "scatter_sorted", SortIndices(op, plan), lines, backend)
                          : IndexCall(op, by_rows ? "scatter_rows" : "scatter", {}, lines, backend);
  if (!by_rows) call.With(inner);
  if (!sorts) call.With(parts);
  const int64_t group = call.group_size();
  for (int64_t begin = 0; begin < length; begin += kMostIndicesPerLaunch) {
    const int64_t end = std::min(begin + kMostIndicesPerLaunch, length);
    const int64_t groups = by_rows ? CeilDiv(lines, group) * parts
                                   : CeilDiv(lines * (sorts ? end - begin : parts), group);
    KernelCall(call).With(begin, end).Over(groups, group).AddTo(plan, "ops/index.cl");
  }
}

}  // namespace

template <>
void Prepare(Index& op, const Backend& backend, Plan& plan) {
  if (op.values.count() == 0) return;
  SimplifyAxes(op);
  if (op.moves_bits()) op.table.dtype = op.values.dtype = BitsOf(op.values.dtype);
  if (op.scatters) return AddScatter(op, backend, plan);
  KernelCall call = IndexCall(op, "gather", {}, op.values.count(), backend);
  call.Over(CeilDiv(op.values.count(), call.group_size()), call.group_size())
      .AddTo(plan, "ops/index.cl");
}

}  // namespace cleat::internal::opencl
