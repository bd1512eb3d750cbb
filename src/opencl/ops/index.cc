#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Only a GPU gains from many more work-items than it has compute units.
constexpr int64_t kItemsPerGpuUnit = 1024;

// Of a line, which one work-item walks alone. Drivers cut off a kernel that loops for too long.
constexpr int64_t kMostIndicesPerLaunch = 1 << 15;

// A gather moves bits, so one type of each size will do.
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

}  // namespace

template <>
void Prepare(Index& op, const Backend& backend, Plan& plan) {
  if (op.values.count() == 0) return;
  SimplifyAxes(op);
  if (!op.scatters) op.table.dtype = op.values.dtype = BitsOf(op.values.dtype);
  View line_starts = op.table;
  line_starts.strides[op.axis] = 0;
  Formula indices(op.name, DType::kI64, op.values.shape);
  indices.Input(op.indices);
  FormulaKernel formula(indices, std::array<const View*, 2>{&op.values, &line_starts},
                        /*allow_vectors=*/false);
  formula.Reach(op.table);

  const std::string key = fmt::format("{}{}", formula.Key(op.wraps ? 'i' : 'e'), op.axis);
  const bool by_rows = ScattersRows(op);
  const char* kernel = by_rows ? "scatter_rows" : op.scatters ? "scatter" : "gather";
  KernelCall call = formula.Call(backend.Kernel(key, kernel, [&] {
    ProgramSource source = formula.Source(backend, "index");
    source.Define("AXIS", op.axis);
    source.Define("WRAPS", op.wraps);
    source.Define("INDICES", op.indices.dtype);
    source.Define("VALUES", op.values.dtype);
    source.Include({"programs/fault.cl", "ops/index.cl"});
    return source;
  }));

  const Shape& shape = op.values.shape;
  const int64_t units = shape.count() / (op.scatters ? shape[op.axis] : 1);
  int64_t parts = 1;
  call.With(units, op.limit(), op.table.strides[op.axis]).WithFaultBuffer(backend);
  if (op.scatters) {
    const PhysicalDevice& device = backend.device;
    const int64_t wanted = device.compute_units * (device.type == "GPU" ? kItemsPerGpuUnit : 1);
    parts = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::min({CeilDiv(wanted, units), op.limit(), shape[op.axis]})));
    by_rows ? call.With(parts) : call.With(PackedStrides(shape)[op.axis], parts);
  }
  const int64_t group = call.group_size();
  const int64_t groups = by_rows ? CeilDiv(units, group) * parts : CeilDiv(units * parts, group);
  call.Over(groups, group);
  if (!op.scatters) return call.AddTo(plan, "ops/index.cl");
  for (int64_t begin = 0; begin < shape[op.axis]; begin += kMostIndicesPerLaunch) {
    const int64_t end = std::min(begin + kMostIndicesPerLaunch, shape[op.axis]);
    KernelCall(call).With(begin, end).AddTo(plan, "ops/index.cl");
  }
}

}  // namespace cleat::internal::opencl
