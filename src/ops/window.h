// What the ops on images share.
#pragma once

#include "cleat/ops/window.h"
#include "ops/call.h"

#pragma GCC visibility push(hidden)  // Or their namespace would export them.
namespace cleat::ops {

// The view as the ir takes it, with its channels as the last axis.
ir::View ChannelsAtEnd(const ir::View& view);

void RequireImages(std::string_view op, const ir::View& x);

// Throws unless the numbers are in range.
ir::Window WindowOf(std::string_view op, Size2d size, Size2d stride, Size2d padding,
                    Size2d dilation);

// The shape with a pixel for each position of the window over `images`. Throws if there is none.
Shape ShapeOfPositions(std::string_view op, Shape images, const ir::Window& window,
                       bool ceil_mode = false);

}  // namespace cleat::ops
#pragma GCC visibility pop
