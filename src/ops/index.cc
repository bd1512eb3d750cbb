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
  bool wraps;
};

ir::Fault::Kind FaultFor(bool wraps) { return wraps ? ir::Fault::kIndex : ir::Fault::kPosition; }

ir::Combination CombinationOf(std::string_view name, ScatterOp op) {
  using enum ir::Combination;
  Require(op >= ScatterOp::kAssign && op <= ScatterOp::kMin, "{}: {} is not a ScatterOp", name,
          static_cast<int>(op));
  return std::array{kLast, kSum, kProduct, kMax, kMin}[static_cast<size_t>(op)];
}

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
  call.Run({ir::Index{call.name(), /*scatters=*/std::nullopt, axis,
                      Covered(call.name(), table, indices, axis), indices,
                      call.WrittenAs(table.dtype, values), FaultFor(wraps)}});
  call.Finish();
}

// result = start, or else zeros, with the values sent to it.
void RunScatter(Call& call, const std::optional<ir::View>& start, const Choice& choice,
                const ir::View& values, const ir::View& result,
                ir::Combination how = ir::Combination::kSum) {
  const auto& [axis, indices, wraps] = choice;
  // Halves would stop growing long before a sum ended. Elements that receive nothing pass through
  // this type too, so it is never narrower than theirs.
  const DType own = start.value_or(result).dtype;
  const DType sums = own == DType::kF64 || how == ir::Combination::kLast ? own : ArithmeticOf(own);
  const ir::View table = call.WrittenAs(sums, result);
  const ir::View added = call.As(sums, values);
  if (!start) {
    call.Fill(table, 0);
  } else if (!AreIdentical(table, *start)) {
    call.Copy(table, *start);
  }
  call.Run({ir::Index{call.name(), how, axis, Covered(call.name(), table, indices, axis), indices,
                      added, FaultFor(wraps)}});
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

ir::View Unstored(const Shape& shape) { return ir::View::Packed(nullptr, DType::kI64, shape); }

// Several indices, as one along the axis that theirs merge into.
class MultiIndex {
 public:
  MultiIndex(std::string_view name, const MultiIndexInputs& inputs)
      : inputs_(inputs),
        axis_(ir::NormalizeAxis(name, inputs.axis, Given(name, "x", inputs.x).rank())) {
    const Shape& shape = inputs.x.shape();
    const auto count = static_cast<int>(inputs.indices.size());
    Require(count >= 1 && axis_ + count <= shape.rank(),
            "{}: {} takes from 1 to {} indices from axis {} on, got {}", name, shape,
            shape.rank() - axis_, axis_, count);
    for (const View& each : inputs.indices)
      common_ = ir::BroadcastShapes(name, common_, Given(name, "indices", each).shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis <= axis_ || axis >= axis_ + count) table_.push_back(1);
      table_[table_.rank() - 1] *= shape[axis];
    }
    taken_ = TakenShape(name, Unstored(table_), Unstored(common_), axis_);
  }

  const Shape& table_shape() const { return table_; }
  const Shape& taken_shape() const { return taken_; }

  void TakeIndices(Call& call) {
    for (const View& each : inputs_.indices) indices_.push_back(IndicesIn(call, each));
  }

  Choice Choose(Call& call) const {
    const bool wraps = inputs_.wraps;
    if (indices_.size() == 1) return WholeSlices(call, Unstored(table_), indices_[0], axis_, wraps);
    ir::Map map = call.NewMap(DType::kI64, common_);
    Expr position = map.formula.Constant(0);
    Expr fits = map.formula.Constant(1);
    int axis = axis_;
    for (const ir::View& each : indices_) {
      const int64_t size = inputs_.x.shape()[axis++];
      // Apart, so that the error names the index and its own axis's size.
      if (common_.count() > 0) call.CheckIndices(each, size, FaultFor(wraps));
      const Expr given = map.formula.Input(each);
      const Expr index = wraps ? given + IsLess(given, 0) * size : given;
      fits = fits * IsLess(-1, index);
      fits = fits * IsLess(index, size);
      position = position * size + index;
    }
    const ir::View merged = call.New(DType::kI64, common_);
    map.Store(merged, Select(fits, position, -1));
    call.RunFormula(std::move(map));
    return WholeSlices(call, Unstored(table_), merged, axis_, /*wraps=*/false);
  }

 private:
  const MultiIndexInputs& inputs_;
  int axis_;
  Shape common_;
  Shape table_;
  Shape taken_;
  std::vector<ir::View> indices_;
};

void ScatterElements(Call call, ScatterOp op, const ScatterInputs& inputs, const View& y,
                     int axis) {
  const ir::View x = Given(call.name(), "x", inputs.x);  // A copy reads it, so `y` may overlap it.
  call.RequireOwn(x);
  const ir::View indices = IndicesIn(call, inputs.indices);
  const ir::View source = call.In("source", inputs.source);
  axis = ir::NormalizeAxis(call.name(), axis, x.rank());
  Require(source.dtype == x.dtype, "{}: operands must have one type, got {} and {}", call.name(), x,
          source);
  Covered(call.name(), x, indices, axis);
  const ir::View sent = Covered(call.name(), source, indices, -1);
  RunScatter(call, x, {axis, indices, inputs.wraps}, sent, call.Out("y", y, x.shape),
             CombinationOf(call.name(), op));
}

}  // namespace

// A gather from a table that is one element over and over.
void Call::CheckIndices(const ir::View& indices, int64_t limit, ir::Fault::Kind fault) {
  const ir::View list = Reshaped(indices, {indices.count()});
  const ir::View table{list.block, list.dtype, list.offset, {limit}, {0}};
  Run({ir::Index{name_, std::nullopt, 0, table, list, New(list.dtype, list.shape), fault}});
}

void Gather(const Target& target, const IndexInputs& inputs, const View& y, int axis) {
  Call call(target, "Gather");
  const ir::View table = call.In("x", inputs.x);
  const ir::View indices = IndicesIn(call, inputs.indices);
  RunGather(call, table,
            {ir::NormalizeAxis(call.name(), axis, table.rank()), indices, inputs.wraps},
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
  RunScatter(call, table.start, {axis, indices, inputs.wraps}, dy, table.result);
}

Shape TakeShape(const IndexInputs& inputs, int axis, std::string_view name) {
  const ir::View table = Given(name, "x", inputs.x);
  return TakenShape(name, table, Given(name, "indices", inputs.indices),
                    ir::NormalizeAxis(name, axis, table.rank()));
}

void Take(const Target& target, const IndexInputs& inputs, const View& y, int axis) {
  TakeSlices({target, "Take"}, inputs, y, axis, inputs.wraps);
}

void TakeBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx,
                  int axis) {
  AddSlices({target, "TakeBackward"}, inputs, dx, axis, inputs.wraps);
}

void Embed(const Target& target, const IndexInputs& inputs, const View& y) {
  TakeSlices({target, "Embed"}, inputs, y, 0, /*wraps=*/false);
}

void EmbedBackward(const Target& target, const IndexBackwardInputs& inputs, const Gradient& dx) {
  AddSlices({target, "EmbedBackward"}, inputs, dx, 0, /*wraps=*/false);
}

void ScatterAdd(const Target& target, const ScatterInputs& inputs, const View& y, int axis) {
  ScatterElements({target, "ScatterAdd"}, ScatterOp::kAdd, inputs, y, axis);
}

void Scatter(const Target& target, ScatterOp op, const ScatterInputs& inputs, const View& y,
             int axis) {
  ScatterElements({target, "Scatter"}, op, inputs, y, axis);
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
  RunGather(call, dy, {axis, indices, inputs.wraps}, corner);
}

Shape TakeAtShape(const MultiIndexInputs& inputs, std::string_view name) {
  return MultiIndex(name, inputs).taken_shape();
}

void TakeAt(const Target& target, const MultiIndexInputs& inputs, const View& y) {
  Call call(target, "TakeAt");
  MultiIndex index(call.name(), inputs);
  const ir::View x = call.In("x", inputs.x);
  index.TakeIndices(call);
  const ir::View output = call.Out("y", y, index.taken_shape());
  const Choice choice = index.Choose(call);
  RunGather(call, call.Reshaped(x, index.table_shape()), choice,
            call.WrittenReshaped(output, choice.indices.shape));
}

void PutAt(const Target& target, ScatterOp op, const MultiIndexInputs& inputs, const View& source) {
  Call call(target, "PutAt");
  MultiIndex index(call.name(), inputs);
  const ir::Combination how = CombinationOf(call.name(), op);
  const ir::View values = call.In("source", source).BroadcastTo(call.name(), index.taken_shape());
  index.TakeIndices(call);
  const ir::View x = call.Out("x", inputs.x, inputs.x.shape());
  Require(values.dtype == x.dtype, "{}: operands must have one type, got {} and {}", call.name(), x,
          values);
  const Choice choice = index.Choose(call);
  const ir::View table = call.WrittenReshaped(x, index.table_shape());
  if (table.block != x.block) call.Copy(*table.Reshaped(x.shape), x);
  RunScatter(call, table, choice, call.Reshaped(values, choice.indices.shape), table, how);
}

}  // namespace cleat::ops
