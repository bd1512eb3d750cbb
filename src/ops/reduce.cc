#include "cleat/ops/reduce.h"

#include <algorithm>
#include <cmath>

#include "ops/call.h"

namespace cleat::ops {
namespace {

using ReduceKind = ir::Reduce::Kind;

ReduceKind KindOf(std::string_view name, ReduceOp op) {
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kMean:
      return ReduceKind::kSum;
    case ReduceOp::kMax:
      return ReduceKind::kMax;
    case ReduceOp::kMin:
      return ReduceKind::kMin;
    case ReduceOp::kArgMax:
      return ReduceKind::kArgMax;
    case ReduceOp::kArgMin:
      return ReduceKind::kArgMin;
  }
  ir::Fail("{}: {} is not a ReduceOp", name, static_cast<int>(op));
}

bool IsReduced(const Shape& domain, const Shape& output, int axis) {
  const int own = axis - (domain.rank() - output.rank());
  return own < 0 || output[own] != domain[axis];
}

// How many elements go into each of the output's.
int64_t LengthOf(const Shape& domain, const Shape& output) {
  int64_t length = 1;
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (IsReduced(domain, output, axis)) length *= domain[axis];
  }
  return length;
}

}  // namespace

void Call::Reduce(ReduceKind kind, Expr value, const ir::View& output, int64_t divisor) {
  const Shape& domain = value.formula->domain;
  RequireRunnable(*value.formula);
  RequireOwn(output);
  const ir::View spread = output.BroadcastTo(name_, domain);
  ir::View kept{output.block, output.dtype, output.offset, {}, {}};
  Shape order;
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (IsReduced(domain, output.shape, axis)) continue;
    order.push_back(axis);
    kept.shape.push_back(domain[axis]);
    kept.strides.push_back(spread.strides[axis]);
  }
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (IsReduced(domain, output.shape, axis)) order.push_back(axis);
  }

  ir::Reduce reduce{kind, value.formula->Permuted(order), kept, divisor};
  ir::Formula& formula = reduce.formula;
  formula.name = name_;
  const auto meets_output = [&](const ir::View& input) { return MayOverlap(input, output); };
  if (ir::NodeId last = value.node;
      last + 1U != formula.nodes.size() || std::ranges::any_of(formula.inputs, meets_output)) {
    formula.Prune(std::array{&last});
  }
  // Backends want a kept axis and a reduced one, and only packed axes are sure to merge.
  const bool is_crowded = domain.rank() == Shape::kMaxRank && kept.rank() % Shape::kMaxRank == 0;
  if (is_crowded || formula.IsPositional() || !formula.FitsInAKernel(1, domain.rank() + 1)) {
    reduce.Validate();
    const ir::View values = New(value.type(), domain);
    ir::Map map{*value.formula};
    map.Store(values, value);
    RunFormula(std::move(map));
    formula = ir::Formula(name_, values.dtype, formula.domain);
    formula.Input(values.Permuted(order));
    if (is_crowded && !kept.IsPacked()) reduce.output = New(kept.dtype, kept.shape);
  }
  const ir::View written = reduce.output;
  Run({std::move(reduce)});
  if (written.block != kept.block) Copy(kept, written);
}

void Call::Sum(const ir::View& input, const ir::View& output) {
  ir::Formula formula(name_, ArithmeticOf(input.dtype), input.shape);
  Reduce(ReduceKind::kSum, formula.Input(input), output);
}

void Reduce(const Target& target, ReduceOp op, Expr x, const View& y, int64_t correction) {
  Call call(target, "Reduce");
  const ir::View output = Given(call.name(), "y", y);
  const ReduceKind kind = KindOf(call.name(), op);
  const bool averages = op == ReduceOp::kMean;
  Require(correction >= 0, "{}: the correction must not be negative, got {}", call.name(),
          correction);
  Require(averages || correction == 0, "{}: only a mean takes a correction", call.name());
  if (!IsFloating(x.type()) && averages) x = Convert(x, DType::kI64, ArithmeticOf(DType::kF32));
  const Shape& domain = x.formula->domain;
  output.BroadcastTo(call.name(), domain);
  call.Reduce(kind, x, output,
              averages ? std::max<int64_t>(LengthOf(domain, output.shape) - correction, 0) : 1);
}

void Reduce(const Target& target, ReduceOp op, const View& x, const View& y) {
  // Choosing rounds nothing, so a narrower ArithmeticScope would only lose the winner.
  const DType type = op == ReduceOp::kMean  ? FloatingArithmeticOf(x.dtype())
                     : op == ReduceOp::kSum ? ArithmeticOf(x.dtype())
                                            : ArithmeticFor(x.dtype());
  ir::Formula formula("Reduce", type, x.shape());
  Reduce(target, op, formula.Input(Given(formula.name, "x", x)), y);
}

void Norms(const Target& target, std::span<const View> xs, const View& y, double order) {
  using enum ir::Magnitudes::Kind;
  Call call(target, "Norms");
  Require(order == 1 || order == 2 || order == INFINITY,
          "{}: the order must be 1, 2 or infinity, got {}", call.name(), order);
  ir::Magnitudes op{call.name(), order == 1 ? kSum : order == 2 ? kSumOfSquares : kLargest, {}, {}};
  for (const View& x : xs) {
    op.members.push_back(call.FloatsIn("xs", x, x.shape()));
    Require(x.dtype() == xs[0].dtype(), "{}: operands must have one type, got {} and {}",
            call.name(), xs[0].dtype(), x.dtype());
  }
  const ir::View output = call.FloatsOut("y", y, {std::ssize(xs)});
  if (xs.empty()) return;
  for (ir::View& member : op.members) {
    SortAxes(std::array{&member});
    member = call.PackedAs(member.dtype, member);
    member = ir::View::Packed(member.block, member.dtype, {member.count()}, member.offset);
  }
  const ir::View sums = op.y = call.WrittenPackedAs(ArithmeticOf(xs[0].dtype()), output);
  call.Run({std::move(op)});
  if (order == 2) {
    ir::Map roots = call.NewMap(sums.dtype, sums.shape);
    roots.Store(sums, Sqrt(roots.formula.Input(sums)));
    call.Run({std::move(roots)});
  }
  call.Finish();
}

void ReduceBackward(const Target& target, ReduceOp op, const ReduceBackwardInputs& inputs,
                    const Gradient& dx) {
  Call call(target, "ReduceBackward");
  const ReduceKind kind = KindOf(call.name(), op);
  Require(kind != ReduceKind::kArgMax && kind != ReduceKind::kArgMin,
          "{}: a position has no gradient", call.name());
  const Shape& shape = dx.view.shape();
  const ir::View dy = call.FloatsIn("dy", inputs.dy, inputs.dy.shape());
  if (!dx.view.defined()) return;
  dy.BroadcastTo(call.name(), shape);
  if (kind == ReduceKind::kSum) {
    const ir::View result = *call.GradientOut("dx", dx, shape);
    ir::Map map = call.NewMap(ArithmeticOf(dy.dtype), shape);
    const Expr slope = map.formula.Input(dy);
    map.Store(result, op == ReduceOp::kMean ? slope / LengthOf(shape, dy.shape) : slope);
    call.Run({std::move(map)});
    return call.Finish();
  }

  const ir::View x = call.FloatsIn("x", inputs.x, shape);
  const ir::View y = call.FloatsIn("y", inputs.y, dy.shape);
  Require(CommonType(x.dtype, y.dtype) == y.dtype,
          "{}: `y` must hold x's winners exactly, got {} for {}", call.name(), y, x);
  const ir::View result = *call.GradientOut("dx", dx, shape);
  const DType exact = ArithmeticFor(CommonType(x.dtype, dy.dtype));
  const auto wins = [&](ir::Formula& formula) {
    const Expr own = formula.Input(x);
    return IsEqual(own, formula.Input(y));
  };
  const ir::View winners = call.New(exact, dy.shape);
  ir::Formula counting(call.name(), exact, shape);
  call.Reduce(ReduceKind::kSum, wins(counting), winners);
  ir::Map map = call.NewMap(exact, shape);
  const Expr slope = map.formula.Input(dy);
  const Expr share = slope / map.formula.Input(winners);
  map.Store(result, share * wins(map.formula));
  call.Run({std::move(map)});
  call.Finish();
}

void BroadcastBackward(const Target& target, const View& dy, const Gradient& dx) {
  Call call(target, "BroadcastBackward");
  const ir::View slopes = call.FloatsIn("dy", dy, dy.shape());
  const std::optional<ir::View> sums = call.GradientOut("dx", dx, dx.view.shape());
  if (!sums) return;
  call.Sum(slopes, *sums);
  call.Finish();
}

}  // namespace cleat::ops
