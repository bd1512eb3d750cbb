#pragma once

#include "cleat/ops/map.h"
#include "cleat/ops/window.h"

namespace cleat {

struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;  // Zeros at both ends.
  Size2d dilation = 1;
  int64_t groups = 1;  // As many as there are channels make it depthwise.
};

namespace ops {

using cleat::ConvOptions;

struct ConvInputs {
  View x = {};
  View weight = {};  // [outputs, channels / groups, height, width], of x's type.
  View bias = {};    // Optional: [outputs], of any floating-point type.
};

Shape Conv2dShape(const ConvInputs& inputs, const ConvOptions& options = {},
                  std::string_view name = "Conv2d");

// If y's type holds x's, the convolution is rounded to it before the bias is added.
void Conv2d(const Target& target, const ConvInputs& inputs, const View& y,
            const ConvOptions& options = {});
void Conv2d(const Target& target, const ConvInputs& inputs, const Epilogue& epilogue,
            const ConvOptions& options = {});

struct ConvBackwardInputs {
  View dy = {};  // Of x's type.
  View x = {};
  View weight = {};
};

struct ConvGradients {
  Gradient dx = {};
  Gradient dweight = {};
  Gradient dbias = {};
};

void Conv2dBackward(const Target& target, const ConvBackwardInputs& inputs,
                    const ConvGradients& gradients, const ConvOptions& options = {});

// What Conv2d with these options passes back, so the weight is [channels, outputs / groups, height,
// width]. `output_padding` is less than the stride or the dilation, and is added at the far edges.
// The ops read it from the shape of y or dy.
Shape ConvTranspose2dShape(const ConvInputs& inputs, const ConvOptions& options = {},
                           Size2d output_padding = 0, std::string_view name = "ConvTranspose2d");
void ConvTranspose2d(const Target& target, const ConvInputs& inputs, const View& y,
                     const ConvOptions& options = {});
void ConvTranspose2dBackward(const Target& target, const ConvBackwardInputs& inputs,
                             const ConvGradients& gradients, const ConvOptions& options = {});

}  // namespace ops
}  // namespace cleat
