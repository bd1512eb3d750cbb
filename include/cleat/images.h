// Convolution, pooling and batch norm, with the meanings of PyTorch's, and the conventions of
// cleat/functions.h.
//
// Images are floating-point tensors [batch, channels, height, width] with any strides, of at most
// 2^31 - 1024 elements. They are fastest channels-last, which is how these functions give their
// results, and which elementwise functions keep.
#pragma once

#include <optional>

#include "cleat/tensor.h"

namespace cleat {

// One number for both axes of an image, or one for each. None is more than 2^24.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t down, int64_t across) : height(down), width(across) {}

  int64_t height;
  int64_t width;
};

// The same values, with the channels of each pixel adjacent: `x` itself, or a copy. It suits the
// weights of a convolution too.
Tensor ChannelsLast(const Tensor& x);

struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;  // Zeros at both ends.
  Size2d dilation = 1;
  int64_t groups = 1;  // As many as there are channels make it depthwise.
};

// For weight[outputs, channels / groups, height, width] of x's type and, if defined, bias[outputs].
// The product is stored, and so rounded, before the bias is added.
Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, const Tensor& out = {});

// What Conv2d with these options passes back, so weight is [channels, outputs / groups, height,
// width]. `output_padding` is less than the stride or the dilation, and is added at the far edges.
Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                       const ConvOptions& options = {}, Size2d output_padding = 0,
                       const Tensor& out = {});

struct PoolOptions {
  std::optional<Size2d> stride = std::nullopt;  // By default, the window's size.
  Size2d padding = 0;                           // At most half of the window's size.
  Size2d dilation = 1;                          // For MaxPool2d only.
  bool ceil_mode = false;                       // Whether a last window may hang over the far edge.
  bool counts_padding = true;                   // Whether a mean does.
};

// The first of equal values gets the gradient. To pool whole images, use Mean or Max over {2, 3}.
Tensor MaxPool2d(const Tensor& x, Size2d size, const PoolOptions& options = {},
                 const Tensor& out = {});
Tensor AveragePool2d(const Tensor& x, Size2d size, const PoolOptions& options = {},
                     const Tensor& out = {});

// Its tensors have a floating-point value for each channel, and each may be undefined.
struct BatchNormOptions {
  Tensor weight = {};
  Tensor bias = {};
  // Training moves them this `momentum` of the way to the batch's mean and unbiased variance.
  // Otherwise they are what it normalises by.
  Tensor running_mean = {};
  Tensor running_variance = {};
  bool training = true;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

// (x - mean) / sqrt(variance + epsilon) * weight + bias, for each channel of x[batch, channels,
// ...]. Training needs more than one value in each.
Tensor BatchNorm(const Tensor& x, const BatchNormOptions& options = {}, const Tensor& out = {});

}  // namespace cleat
