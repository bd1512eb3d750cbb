#include "cleat/ops/softmax.h"

#include "ops/call.h"

namespace cleat::ops {
namespace {

void Forward(Call call, bool logarithm, const View& x, const View& y, int axis) {
  const ir::View input = call.In("x", x);
  const ir::View output = call.Out("y", y, x.shape(), {.may_be = &x});
  const Shape order = WithAxisLast(x.rank(), ir::NormalizeAxis(call.name(), axis, x.rank()));
  call.Run({ir::Softmax{call.name(), input.Permuted(order), output.Permuted(order),
                        FloatingArithmeticOf(x.dtype()), logarithm}});
}

void Backward(Call call, bool logarithm, const SoftmaxBackwardInputs& inputs, const Gradient& dx,
              int axis) {
  const ir::View y = call.FloatsIn("y", inputs.y, inputs.y.shape());
  const ir::View dy = call.FloatsIn("dy", inputs.dy, y.shape);
  const std::optional<ir::View> result =
      call.GradientOut("dx", dx, y.shape, {.may_be = &inputs.dy});
  Shape rows = y.shape;
  rows[ir::NormalizeAxis(call.name(), axis, y.rank())] = 1;
  if (!result) return;

  const DType arithmetic = ArithmeticOf(CommonType(y.dtype, dy.dtype));
  const ir::View sums = call.New(arithmetic, rows);
  ir::Formula terms(call.name(), arithmetic, y.shape);
  const Expr term = terms.Input(dy);
  call.Reduce(ir::Reduce::Kind::kSum, logarithm ? term : term * terms.Input(y), sums);

  ir::Map map = call.NewMap(arithmetic, y.shape);
  const Expr value = map.formula.Input(y);
  const Expr slope = map.formula.Input(dy);
  const Expr sum = map.formula.Input(sums);
  map.Store(*result, logarithm ? slope - Exp(value) * sum : value * (slope - sum));
  call.Run({std::move(map)});
  call.Finish();
}

}  // namespace

void Softmax(const Target& target, const View& x, const View& y, int axis) {
  Forward({target, "Softmax"}, /*logarithm=*/false, x, y, axis);
}

void LogSoftmax(const Target& target, const View& x, const View& y, int axis) {
  Forward({target, "LogSoftmax"}, /*logarithm=*/true, x, y, axis);
}

void SoftmaxBackward(const Target& target, const SoftmaxBackwardInputs& inputs, const Gradient& dx,
                     int axis) {
  Backward({target, "SoftmaxBackward"}, /*logarithm=*/false, inputs, dx, axis);
}

void LogSoftmaxBackward(const Target& target, const SoftmaxBackwardInputs& inputs,
                        const Gradient& dx, int axis) {
  Backward({target, "LogSoftmaxBackward"}, /*logarithm=*/true, inputs, dx, axis);
}

}  // namespace cleat::ops
