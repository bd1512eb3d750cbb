#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/ops/copy.cl.
struct RowList {
  int64_t offset = 0;
  int64_t stride = 0;
  int64_t limit = -1;
};

// One row, with its axes merged as far as the two sides allow, and at least one of them.
std::array<View, 2> MergedRows(const Copy& op) {
  std::array<View, 2> rows = {op.source, op.destination};
  for (View& row : rows) row.shape[0] = 1;
  MergeAxes(std::array{&rows[0], &rows[1]}, 1, rows[0].rank());
  return rows;
}

}  // namespace

void PrepareCopyRows(const Copy& op, const Backend& backend, Plan& plan) {
  std::array<View, 2> rows = MergedRows(op);
  auto& [from, to] = rows;
  const int64_t row_length = from.count();
  // Each side keeps its own number of rows, which decides how wide an index has to be.
  from.shape[0] = op.source.shape[0];
  to.shape[0] = op.destination.shape[0];
  Formula conversion(op.name, ConversionArithmetic(to.dtype, from.dtype), from.shape);
  const NodeId value = conversion.Input(from).node;
  conversion.domain[0] = op.domain()[0];
  const FormulaKernel formula(conversion, std::array<const View*, 1>{&to}, /*allow_vectors=*/true);

  const auto type_of = [](const std::optional<View>& list) {
    return ClTypeName(list ? list->dtype : DType::kI64);
  };
  const std::string key =
      fmt::format("{}{} {}", formula.Key('c'), type_of(op.gather), type_of(op.scatter));
  KernelCall call = formula.Call(backend.Kernel(key, "copy_rows", [&] {
    ProgramSource source = formula.Source(backend, "rows");
    source.Define("STORE_OUTPUTS",
                  formula.StoreStatements(std::array{Map::Output{rows[1], value}}));
    source.Define("GATHER", type_of(op.gather));
    source.Define("SCATTER", type_of(op.scatter));
    source.Include({"programs/fault.cl", "ops/copy.cl"});
    return source;
  }));

  const int64_t count = conversion.domain.count();
  call.With(count, row_length);
  const auto add_list = [&](const std::optional<View>& list, const View& side) {
    call.With(list, list ? RowList{list->offset, list->strides[0], side.shape[0]} : RowList{});
  };
  add_list(op.gather, op.source);
  add_list(op.scatter, op.destination);
  const int64_t group = call.group_size();
  call.WithFaultBuffer(backend)
      .Over(CeilDiv(count / formula.width(), group), group)
      .AddTo(plan, "ops/copy.cl");
}

}  // namespace cleat::internal::opencl
