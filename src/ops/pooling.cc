#include "cleat/ops/pooling.h"

#include "ops/window.h"

namespace cleat::ops {
namespace {

using Pooled = ir::Pooling::Kind;

ir::Window WindowFor(std::string_view name, const ir::View& x, Size2d size,
                     const PoolOptions& options) {
  RequireImages(name, x);
  const ir::Window window =
      WindowOf(name, size, options.stride.value_or(size), options.padding, options.dilation);
  for (const ir::Sliding& sliding : window) {
    Require(2 * sliding.padding <= sliding.taps,
            "{}: the padding may be at most half of the window's size, got {} and {}", name,
            sliding.padding, sliding.taps);
  }
  return window;
}

Pooled MeanFor(std::string_view name, const PoolOptions& options) {
  for (const int64_t dilation : {options.dilation.height, options.dilation.width}) {
    Require(dilation == 1, "{}: takes no dilation, got {}", name, dilation);
  }
  return options.counts_padding ? Pooled::kMeanWithPadding : Pooled::kMean;
}

void RequireWinners(const ir::Pooling& op, const ir::View& winners, const Shape& shape) {
  Require(winners.shape == shape && IsInteger(winners.dtype) &&
              CommonType(winners.dtype, op.WinnerType()) == winners.dtype,
          "{}: `winners` must be {} or wider integers of shape {}, got {}", op.name,
          op.WinnerType(), shape, winners);
}

void Forward(Call& call, Pooled kind, const View& x, const MaxPoolOutputs& outputs, Size2d size,
             const PoolOptions& options) {
  const ir::View input = call.In("x", x);
  const ir::Window window = WindowFor(call.name(), input, size, options);
  const Shape shape = ShapeOfPositions(call.name(), input.shape, window, options.ceil_mode);
  ir::Pooling op{call.name(),
                 kind,
                 /*backward=*/false,
                 ChannelsAtEnd(input),
                 ChannelsAtEnd(call.Out("y", outputs.y, shape)),
                 window,
                 ArithmeticOf(input.dtype)};
  if (outputs.winners.defined()) {
    const ir::View winners = call.Out("winners", outputs.winners, shape);
    RequireWinners(op, winners, shape);
    op.winners = call.WrittenPackedAs(op.WinnerType(), ChannelsAtEnd(winners));
  }
  call.Run({std::move(op)});
  call.Finish();
}

void Backward(Call& call, Pooled kind, const MaxPoolBackwardInputs& inputs, const Gradient& dx,
              Size2d size, const PoolOptions& options) {
  if (!dx.view.defined()) return;
  const ir::Window window = WindowFor(call.name(), ToIr(dx.view), size, options);
  const Shape shape = ShapeOfPositions(call.name(), dx.view.shape(), window, options.ceil_mode);
  const ir::View dy = call.FloatsIn("dy", inputs.dy, shape);
  const ir::View winners = kind == Pooled::kMax ? call.In("winners", inputs.winners) : ir::View{};
  ir::Pooling op{call.name(),           kind,
                 /*backward=*/true,     ChannelsAtEnd(*call.GradientOut("dx", dx, dx.view.shape())),
                 ChannelsAtEnd(dy),     window,
                 ArithmeticOf(dy.dtype)};
  if (kind == Pooled::kMax) {
    RequireWinners(op, winners, shape);
    op.winners = call.PackedAs(op.WinnerType(), ChannelsAtEnd(winners));
  }
  call.Run({std::move(op)});
  call.Finish();
}

}  // namespace

Shape Pool2dShape(const View& x, Size2d size, const PoolOptions& options, std::string_view name) {
  return ShapeOfPositions(name, x.shape(), WindowFor(name, Given(name, "x", x), size, options),
                          options.ceil_mode);
}

DType WinnerType(Size2d size) {
  ir::Pooling op{};
  op.window = WindowOf("WinnerType", size, 1, 0, 1);
  return op.WinnerType();
}

void MaxPool2d(const Target& target, const View& x, const MaxPoolOutputs& outputs, Size2d size,
               const PoolOptions& options) {
  Call call(target, "MaxPool2d");
  Forward(call, Pooled::kMax, x, outputs, size, options);
}

void MaxPool2dBackward(const Target& target, const MaxPoolBackwardInputs& inputs,
                       const Gradient& dx, Size2d size, const PoolOptions& options) {
  Call call(target, "MaxPool2dBackward");
  Backward(call, Pooled::kMax, inputs, dx, size, options);
}

void AveragePool2d(const Target& target, const View& x, const View& y, Size2d size,
                   const PoolOptions& options) {
  Call call(target, "AveragePool2d");
  Forward(call, MeanFor(call.name(), options), x, {.y = y}, size, options);
}

void AveragePool2dBackward(const Target& target, const View& dy, const Gradient& dx, Size2d size,
                           const PoolOptions& options) {
  Call call(target, "AveragePool2dBackward");
  Backward(call, MeanFor(call.name(), options), {.dy = dy}, dx, size, options);
}

}  // namespace cleat::ops
