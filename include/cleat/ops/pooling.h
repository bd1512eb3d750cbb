// The largest value or the mean in each window over images. To pool whole images, use Reduce.
#pragma once

#include <optional>

#include "cleat/ops/window.h"

namespace cleat {

struct PoolOptions {
  std::optional<Size2d> stride = std::nullopt;  // By default, the window's size.
  Size2d padding = 0;                           // At most half of the window's size.
  Size2d dilation = 1;                          // For MaxPool2d only.
  bool ceil_mode = false;                       // Whether a last window may hang over the far edge.
  bool counts_padding = true;                   // Whether a mean does.
};

namespace ops {

using cleat::PoolOptions;

Shape Pool2dShape(const View& x, Size2d size, const PoolOptions& options = {},
                  std::string_view name = "Pool2d");

// The smallest type that numbers the places in a window.
DType WinnerType(Size2d size);

struct MaxPoolOutputs {
  View y = {};
  // Optional, for the backward pass: where in its window, in row-major order, each element of `y`
  // came from. The first of equal values wins. Integers, fastest channels-last and of WinnerType.
  View winners = {};
  View indices = {};  // Optional: the same as places in the image, row * width + column.
};

void MaxPool2d(const Target& target, const View& x, const MaxPoolOutputs& outputs, Size2d size,
               const PoolOptions& options = {});

struct MaxPoolBackwardInputs {
  View dy = {};
  View winners = {};  // As MaxPool2d left them. They are places in a window, not in the image.
  View indices = {};  // In their stead.
};

void MaxPool2dBackward(const Target& target, const MaxPoolBackwardInputs& inputs,
                       const Gradient& dx, Size2d size, const PoolOptions& options = {});

void AveragePool2d(const Target& target, const View& x, const View& y, Size2d size,
                   const PoolOptions& options = {});
void AveragePool2dBackward(const Target& target, const View& dy, const Gradient& dx, Size2d size,
                           const PoolOptions& options = {});

}  // namespace ops
}  // namespace cleat
