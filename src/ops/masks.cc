#include "cleat/ops/masks.h"

#include "ops/call.h"

namespace cleat::ops {
namespace {

Expr IsSet(ir::Formula& formula, const ir::View& mask) {
  return Convert(formula.Input(mask, ArithmeticFor(mask.dtype)), DType::kBool);
}

// For each element, how many are set up to and including it.
ir::View RunningCounts(Call& call, const ir::View& mask) {
  const ir::View counts = call.New(DType::kI64, mask.shape);
  ir::Map map = call.NewMap(DType::kI64, mask.shape);
  map.Store(counts, IsSet(map.formula, mask));
  call.Run({std::move(map)});
  const ir::View line = *counts.Reshaped({1, counts.count(), 1});
  if (counts.count() > 0) call.Run({ir::Scan{call.name(), ir::Combination::kSum, line, line}});
  return counts;
}

// The first `count` of x's chosen elements, and then `filler`. The others move too, to places of
// their own past those, so that no two writes meet.
ir::View Compacted(Call& call, const ir::View& x, const ir::View& mask, int64_t count, int filler) {
  const ir::View places = RunningCounts(call, mask);
  ir::Map map = call.NewMap(DType::kI64, mask.shape);
  const Expr rank = map.formula.Input(places) - 1;
  const Expr is_taken = IsLess(rank, count);
  const Expr is_chosen = is_taken * IsSet(map.formula, mask);
  map.Store(places, Select(is_chosen, rank, map.formula.Position() + count));
  call.Run({std::move(map)});
  const ir::View moved = call.New(x.dtype, {count + x.count()});
  call.Fill(moved.Sliced(0, 0, count), filler);
  call.Run({ir::Copy{call.name(), moved, call.Reshaped(x, {x.count()}), std::nullopt,
                     places.Reshaped({x.count()})}});
  return moved.Sliced(0, 0, count);
}

}  // namespace

void Nonzero(const Target& target, const View& mask, const View& y) {
  Call call(target, "Nonzero");
  const ir::View input = call.In("mask", mask);
  const int64_t count = y.rank() > 0 ? y.shape()[0] : 0;
  const ir::View output = call.Out("y", y, {count, input.rank()});
  if (output.count() == 0) return;
  const ir::View positions = call.New(DType::kI64, input.shape);
  ir::Map numbering = call.NewMap(DType::kI64, input.shape);
  numbering.Store(positions, numbering.formula.Position());
  call.Run({std::move(numbering)});
  ir::Map map = call.NewMap(DType::kI64, {count});
  const Expr position = map.formula.Input(Compacted(call, positions, input, count, -1));
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Expr coordinate = Modulo(position / positions.strides[axis], input.shape[axis]);
    map.Store(output.Sliced(1, axis, axis + 1).WithoutAxis(1),
              Select(IsLess(position, 0), -1, coordinate));
  }
  call.Run({std::move(map)});
}

void MaskedSelect(const Target& target, const MaskedInputs& inputs, const View& y) {
  Call call(target, "MaskedSelect");
  const ir::View x = call.In("x", inputs.x);
  const ir::View mask = call.In("mask", inputs.mask).BroadcastTo(call.name(), x.shape);
  const ir::View output = call.Out("y", y, {y.count()});
  if (output.count() > 0) call.Copy(output, Compacted(call, x, mask, output.count(), 0));
}

void MaskedScatter(const Target& target, const MaskedInputs& inputs, const View& source,
                   const View& y) {
  Call call(target, "MaskedScatter");
  const ir::View x = call.In("x", inputs.x);
  const ir::View mask = call.In("mask", inputs.mask).BroadcastTo(call.name(), x.shape);
  const ir::View values = call.In("source", source);
  Require(values.rank() == 1 && values.dtype == x.dtype,
          "{}: `source` must be a vector of x's type, got {} for {}", call.name(), values, x);
  const ir::View output = call.Out("y", y, x.shape, {.may_be = &inputs.x});
  const ir::View counts = RunningCounts(call, mask);
  // Shifted by one place, the source has an element for a count of 0.
  const ir::View shifted = call.New(x.dtype, {values.count() + 1});
  call.Fill(shifted.Sliced(0, 0, 1), 0);
  call.Copy(shifted.Sliced(0, 1, shifted.count()), values);
  const ir::View taken = call.New(x.dtype, {x.count()});
  call.Run({ir::Index{call.name(), std::nullopt, 0, shifted, *counts.Reshaped(taken.shape), taken,
                      ir::Fault::kPosition}});
  ir::Map map = call.NewMap(ArithmeticFor(x.dtype), x.shape);
  const Expr is_set = IsSet(map.formula, mask);
  const Expr fresh = map.formula.Input(*taken.Reshaped(x.shape));
  map.Store(output, Select(is_set, fresh, map.formula.Input(x)));
  call.Run({std::move(map)});
}

}  // namespace cleat::ops
