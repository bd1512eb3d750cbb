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

// Where each window begins in the image, for a formula over [images, rows, columns, channels].
// These come from two short vectors, since a formula with a Position could take neither its axes in
// the order of memory nor a neighbour's work.
std::array<Expr, 2> Corners(Call& call, const ir::Window& window, ir::Formula& formula) {
  std::array<Expr, 2> corners;
  for (const int axis : {0, 1}) {
    const ir::View starts = call.New(DType::kI32, {formula.domain[1 + axis], 1});
    ir::Map map = call.NewMap(DType::kI64, starts.shape);
    map.Store(starts, map.formula.Position() * window[axis].stride - window[axis].padding);
    call.Run({std::move(map)});
    corners[axis] = formula.Input(axis == 0 ? starts.WithAxis(1) : starts);
  }
  return corners;
}

void StoreIndices(Call& call, const ir::Window& window, int64_t width, const ir::View& winners,
                  const ir::View& indices) {
  ir::Map map = call.NewMap(DType::kI64, winners.shape);
  const auto [top, left] = Corners(call, window, map.formula);
  const Expr winner = map.formula.Input(winners);
  const Expr down = winner / window[1].taps;
  const Expr column = left + (winner - down * window[1].taps) * window[1].dilation;
  map.Store(indices, (top + down * window[0].dilation) * width + column);
  call.Run({std::move(map)});
}

ir::View WinnersFrom(Call& call, const ir::Pooling& op, int64_t width, const ir::View& indices) {
  const ir::View winners = call.New(op.WinnerType(), indices.shape);
  ir::Map map = call.NewMap(DType::kI64, indices.shape);
  const auto [top, left] = Corners(call, op.window, map.formula);
  const Expr index = map.formula.Input(indices);
  const Expr row = index / width;
  const auto tap = [&](Expr distance, int axis) {
    return op.window[axis].dilation == 1 ? distance : distance / op.window[axis].dilation;
  };
  const Expr across = tap(index - row * width - left, 1);
  map.Store(winners, tap(row - top, 0) * op.window[1].taps + across);
  call.Run({std::move(map)});
  return winners;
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
  std::optional<ir::View> indices;
  if (outputs.indices.defined()) {
    indices = ChannelsAtEnd(call.Out("indices", outputs.indices, shape));
    if (!op.winners) op.winners = call.New(op.WinnerType(), indices->shape);
  }
  call.Run({op});
  if (indices) StoreIndices(call, window, input.shape[3], *op.winners, *indices);
  call.Finish();
}

void Backward(Call& call, Pooled kind, const MaxPoolBackwardInputs& inputs, const Gradient& dx,
              Size2d size, const PoolOptions& options) {
  if (!dx.view.defined()) return;
  const ir::Window window = WindowFor(call.name(), ToIr(dx.view), size, options);
  const Shape shape = ShapeOfPositions(call.name(), dx.view.shape(), window, options.ceil_mode);
  const ir::View dy = call.FloatsIn("dy", inputs.dy, shape);
  const bool has_indices = inputs.indices.defined() && !inputs.winners.defined();
  const ir::View winners = kind == Pooled::kMax
                               ? call.In("winners", has_indices ? inputs.indices : inputs.winners)
                               : ir::View{};
  ir::Pooling op{call.name(),           kind,
                 /*backward=*/true,     ChannelsAtEnd(*call.GradientOut("dx", dx, dx.view.shape())),
                 ChannelsAtEnd(dy),     window,
                 ArithmeticOf(dy.dtype)};
  if (kind == Pooled::kMax) {
    RequireWinners(op, winners, shape);
    op.winners = has_indices ? WinnersFrom(call, op, dx.view.shape()[3], ChannelsAtEnd(winners))
                             : call.PackedAs(op.WinnerType(), ChannelsAtEnd(winners));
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
