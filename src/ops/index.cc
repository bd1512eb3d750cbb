#include "cleat/ops/index.h"

#include "ops/call.h"

namespace cleat::ops {
namespace {

// The corner of `view` that the indices cover. Axis `whole`, if there is one, is not cut.
ir::View Covered(std::string_view name, const ir::View& view, const ir::View& indices, int whole) {
  ir::View corner = view;
  bool fits = view.rank() == indices.rank();
  for (int axis = 0; fits && axis < view.rank(); ++axis) {
    if (axis == whole) continue;
    fits = indices.shape[axis] <= view.shape[axis];
    corner.shape[axis] = indices.shape[axis];
  }
  Require(fits, "{}: the indices {} must have the rank of {}, and be no larger{}", name, indices,
          view, whole < 0 ? "" : " on the axes that are not indexed");
  return corner;
}

ir::View IndicesIn(Call& call, const View& view) {
  const ir::View indices = call.In("indices", view);
  Require(IsInteger(indices.dtype), "{}: indices must be integers, got {}", call.name(), indices);
  return indices;
}

// How a call's indices choose along `axis` of a table.
struct Choice {
  int axis;
  ir::View indices;  // As Gather takes them.
  bool wraps = true;
};

Shape TakenShape(std::string_view name, const ir::View& table, const ir::View& indices, int axis) {
  Require(table.rank() - 1 + indices.rank() <= Shape::kMaxRank,
          "{}: {} and {} would give more than {} axes", name, table, indices, Shape::kMaxRank);
  Shape shape;
  for (int other = 0; other < table.rank(); ++other) {
    for (const int64_t size : other == axis ? indices.shape : Shape{table.shape[other]}) {
      shape.push_back(size);
    }
  }
  return shape;
}

// Take is a Gather whose indices lie along `axis`, and repeat along the table's other axes.
Choice WholeSlices(Call& call, const ir::View& table, const ir::View& indices, int axis,
                   bool wraps) {
  Shape line;
  for (int other = 0; other < table.rank(); ++other) {
    line.push_back(other == axis ? indices.count() : 1);
  }
  Shape shape = table.shape;
  shape[axis] = indices.count();
  return {axis, call.Reshaped(indices, line).BroadcastTo(call.name(), shape), wraps};
}

void RunGather(Call& call, const ir::View& table, const Choice& choice, const ir::View& values) {
  const auto& [axis, indices, wraps] = choice;
  call.Run(
      {ir::Index{call.name(), /*scatters=*/false, axis, Covered(call.name(), table, indices, axis),
                 indices, call.WrittenAs(table.dtype, values), wraps}});
  call.Finish();
}

// result = start, or else zeros, with the values added in.
void RunScatter(Call& call, const std::optional<ir::View>& start, const Choice& choice,
                const ir::View& values, const ir::View& result) {
  const auto& [axis, indices, wraps] = choice;
  // Halves would stop growing long before a sum ended. Elements that receive nothing pass through
  // this type too, so it is never narrower than theirs.
  const DType own = start.value_or(result).dtype;
  const DType sums = own == DType::kF64 ? DType::kF64 : ArithmeticOf(own);
  const ir::View table = call.WrittenAs(sums, result);
  const ir::View added = call.As(sums, values);
  if (!start) {
    call.Fill(table, 0);
  } else if (!AreIdentical(table, *start)) {
    call.Copy(table, *start);
  }
  call.Run({ir::Index{call.name(), /*scatters=*/true, axis,
                      Covered(call.name(), table, indices, axis), indices, added, wraps}});
  call.Finish();
}

// A scatter adds in place, so it needs no stand-in to accumulate, unless it would read what it
// adds.
struct TableGradient {
  TableGradient(Call& call, const IndexBackwardInputs& inputs, const Gradient& dx) {
    const bool adds_in_place =
        dx.accumulates && !MayOverlap(dx.view, inputs.dy) && !MayOverlap(dx.view, inputs.indices);
    result = *call.GradientOut("dx", adds_in_place ? Gradient(dx.view) : dx, dx.view.shape());
    if (adds_in_place) start = result;
  }

  ir::View result;
  std::optional<ir::View> start;
};

void TakeSlices(Call call, const IndexInputs& inputs, const View& y, int axis, bool wraps) {
  const ir::View table = call.In("x", inputs.x);
  const ir::View indices = IndicesIn(call, inputs.indices);
  axis = ir::NormalizeAxis(call.name(), axis, table.rank());
  const ir::View output = call.Out("y", y, TakenShape(call.name(), table, indices, axis));
  const Choice choice = WholeSlices(call, table, indices, axis, wraps);
  RunGather(call, table, choice, call.WrittenReshaped(output, choice.indices.shape));
}

void AddSlices(Call call, const IndexBackwardInputs& inputs, const Gradient& dx, int axis,
               bool wraps) {
  const ir::View indices = IndicesIn(call, inputs.indices);
  if (!dx.view.defined()) return;
  axis = ir::NormalizeAxis(call.name(), axis, dx.view.rank());
  const ir::View dy =
      call.FloatsIn("dy", inputs.dy, TakenShape(call.name(), ToIr(dx.view), indices, axis));
  const TableGradient table(call, inputs, dx);
  const Choice choice = WholeSlices(call, table.result, indices, axis, wraps);
  RunScatter(call, table.start, choice, call.Reshaped(dy, choice.indices.shape), table.result);
}

}  // namespace

void Gather(const Target& target, const IndexInputs& inputs, const View& y, int axis) {
  Call call(target, "Gather");
  const ir::View table = call.In("x", inputs.x);
  const ir::View indices = IndicesIn(call, inputs.indices);
  RunGather(call, table, {ir::NormalizeAxis(call.name(), axis, table.rank()), indices},
            call.Out("y", y, indices.shape));
}

void GatherBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx,
                    int axis) {
  Call call(target, "GatherBackward");
  const ir::View indices = IndicesIn(call, inputs.indices);
  const ir::View dy = call.FloatsIn("dy", inputs.dy, indices.shape);
  if (!dx.view.defined()) return;
  const TableGradient table(call, inputs, dx);
  axis = ir::NormalizeAxis(call.name(), axis, table.result.rank());
  Covered(call.name(), table.result, indices, axis);
  RunScatter(call, table.start, {axis, indices}, dy, table.result);
}

Shape TakeShape(const IndexInputs& inputs, int axis, std::string_view name) {
  const ir::View table = Given(name, "x", inputs.x);
  return TakenShape(name, table, Given(name, "indices", inputs.indices),
                    ir::NormalizeAxis(name, axis, table.rank()));
}

void Take(const Target& target, const IndexInputs& inputs, const View& y, int axis) {
  TakeSlices({target, "Take"}, inputs, y, axis, /*wraps=*/true);
}

void TakeBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx,
                  int axis) {
  AddSlices({target, "TakeBackward"}, inputs, dx, axis, /*wraps=*/true);
}

void Embed(const Target& target, const IndexInputs& inputs, const View& y) {
  TakeSlices({target, "Embed"}, inputs, y, 0, /*wraps=*/false);
}

void EmbedBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx) {
  AddSlices({target, "EmbedBackward"}, inputs, dx, 0, /*wraps=*/false);
}

void ScatterAdd(const Target& target, const ScatterInputs& inputs, const View& y, int axis) {
  Call call(target, "ScatterAdd");
  const ir::View x = Given(call.name(), "x", inputs.x);  // A copy reads it, so `y` may overlap it.
  call.RequireOwn(x);
  const ir::View indices = IndicesIn(call, inputs.indices);
  const ir::View source = call.In("source", inputs.source);
  axis = ir::NormalizeAxis(call.name(), axis, x.rank());
  Require(source.dtype == x.dtype, "{}: operands must have one type, got {} and {}", call.name(), x,
          source);
  Covered(call.name(), x, indices, axis);
  const ir::View added = Covered(call.name(), source, indices, -1);
  RunScatter(call, x, {axis, indices}, added, call.Out("y", y, x.shape));
}

void ScatterAddBackward(const Target& target, const IndexBackwardInputs& inputs,
                        const Gradient& dsource, int axis) {
  Call call(target, "ScatterAddBackward");
  const ir::View dy = call.FloatsIn("dy", inputs.dy, inputs.dy.shape());
  const ir::View indices = IndicesIn(call, inputs.indices);
  axis = ir::NormalizeAxis(call.name(), axis, dy.rank());
  Covered(call.name(), dy, indices, axis);
  const auto result = call.GradientOut("dsource", dsource, dsource.view.shape(), {}, dy.dtype);
  if (!result) return;
  const ir::View corner = Covered(call.name(), *result, indices, -1);
  if (corner.shape != result->shape) call.Fill(*result, 0);
  RunGather(call, dy, {axis, indices}, corner);
}

}  // namespace cleat::ops
