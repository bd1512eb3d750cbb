// Convolution, pooling and batch norm, with the meanings of PyTorch's, and the conventions of
// cleat/functions.h. ConvOptions is in cleat/ops/conv.h, and PoolOptions in cleat/ops/pooling.h.
//
// Images are floating-point tensors [batch, channels, height, width] with any strides, of at most
// 2^31 - 1024 elements. They are fastest channels-last, which is how these functions give their
// results, and which elementwise functions keep.
#pragma once

#include "cleat/ops/conv.h"
#include "cleat/ops/pooling.h"
#include "cleat/tensor.h"

namespace cleat {

// The same values, with the channels of each pixel adjacent: `x` itself, or a copy. It suits the
// weights of a convolution too.
Tensor ChannelsLast(const Tensor& x);

// For weight[outputs, channels / groups, height, width] of x's type and, if defined, bias[outputs].
// The product is stored, and so rounded, before the bias is added.
Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {}, const Tensor& out = {});

// What Conv2d with these options passes back, so weight is [channels, outputs / groups, height,
// width]. `output_padding` is less than the stride or the dilation, and is added at the far edges.
Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                       const ConvOptions& options = {}, Size2d output_padding = 0,
                       const Tensor& out = {});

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
