// What the functions on images share.
#pragma once

#include "cleat/images.h"
#include "ir/window.h"
#include "tensor/tensor_impl.h"

namespace cleat::internal {

// The tensor as ops take it, with its channels as the last axis.
View ChannelsAtEnd(const View& view);
inline View ChannelsAtEnd(const Tensor& tensor) { return ChannelsAtEnd(ViewOf(tensor)); }

// `out`, checked, or else a new channels-last tensor. Null and undefined operands are skipped.
Tensor ResultImages(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Shape& shape, const Tensor& out);

void RequireImages(std::string_view op, const Tensor& x);

// Throws unless the numbers are in range.
Window WindowOf(std::string_view op, Size2d size, Size2d stride, Size2d padding, Size2d dilation);

// The shape with a pixel for each position of the window over `images`. Throws if there is none.
Shape ShapeOfPositions(std::string_view op, Shape images, const Window& window,
                       bool ceil_mode = false);

}  // namespace cleat::internal
