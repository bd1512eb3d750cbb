#include "cleat/nn/layers.h"

#include <algorithm>
#include <cmath>

#include "cleat/functions.h"
#include "require.h"

namespace cleat::nn {
namespace {

// Within 1 / sqrt(the fan in of weights of the shape `weights`).
Tensor FirstValues(const std::shared_ptr<Device>& device, const Shape& shape, const Shape& weights,
                   DType dtype) {
  const int64_t fan_in = weights.count() / weights[0];
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  const Tensor values = FillUniform(Tensor(device, shape, dtype), -bound, bound);
  return shape.rank() == 4 ? ChannelsLast(values) : values;
}

Shape FilterShape(std::string_view layer, int64_t whole, int64_t divided, Size2d size,
                  int64_t groups) {
  Require(std::min({whole, divided, size.height, size.width, groups}) >= 1,
          "{}: the channels, size and groups must be at least 1", layer);
  Require(whole % groups == 0 && divided % groups == 0,
          "{}: {} groups must divide both numbers of channels, got {} and {}", layer, groups,
          divided, whole);
  constexpr int64_t kMostTaps =
      1 << 24;  // Convolution's own limit, which it would find only later.
  Require(size.height <= kMostTaps / size.width,
          "{}: a window may have at most 2^24 taps, got {} by {}", layer, size.height, size.width);
  return {whole, divided / groups, size.height, size.width};
}

Tensor WorkingOrNone(const Parameter* parameter) {
  return parameter != nullptr ? parameter->working : Tensor();
}

}  // namespace

Linear::Linear(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs,
               const LayerOptions& options) {
  Require(inputs >= 1 && outputs >= 1, "Linear: needs at least one input and output, got {} and {}",
          inputs, outputs);
  const Shape shape{outputs, inputs};
  weight_ = &AddParameter("weight", FirstValues(device, shape, shape, options.dtype));
  if (options.has_bias)
    bias_ = &AddParameter("bias", FirstValues(device, {outputs}, shape, options.dtype));
}

Tensor Linear::Forward(const Tensor& x) {
  return cleat::Linear(Cast(x, weight_->working.dtype()), weight_->working, WorkingOrNone(bias_));
}

Conv2d::Conv2d(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs, Size2d size,
               const ConvOptions& window, const LayerOptions& options)
    : window_(window) {
  const Shape shape = FilterShape("Conv2d", outputs, inputs, size, window.groups);
  weight_ = &AddParameter("weight", FirstValues(device, shape, shape, options.dtype));
  if (options.has_bias)
    bias_ = &AddParameter("bias", FirstValues(device, {outputs}, shape, options.dtype));
}

Tensor Conv2d::Forward(const Tensor& x) {
  return cleat::Conv2d(Cast(x, weight_->working.dtype()), weight_->working, WorkingOrNone(bias_),
                       window_);
}

ConvTranspose2d::ConvTranspose2d(const std::shared_ptr<Device>& device, int64_t inputs,
                                 int64_t outputs, Size2d size, const ConvOptions& window,
                                 Size2d output_padding, const LayerOptions& options)
    : window_(window), output_padding_(output_padding) {
  const Shape shape = FilterShape("ConvTranspose2d", inputs, outputs, size, window.groups);
  weight_ = &AddParameter("weight", FirstValues(device, shape, shape, options.dtype));
  if (options.has_bias)
    bias_ = &AddParameter("bias", FirstValues(device, {outputs}, shape, options.dtype));
}

Tensor ConvTranspose2d::Forward(const Tensor& x) {
  return cleat::ConvTranspose2d(Cast(x, weight_->working.dtype()), weight_->working,
                                WorkingOrNone(bias_), window_, output_padding_);
}

BatchNorm::BatchNorm(const std::shared_ptr<Device>& device, int64_t channels, DType dtype,
                     double epsilon, double momentum)
    : weight_(&AddParameter("weight", Fill(Tensor(device, {channels}, dtype), 1))),
      bias_(&AddParameter("bias", Zeros(device, {channels}, dtype))),
      batches_(AddBuffer("num_batches_tracked", Zeros(device, {}, DType::kI64))),
      options_{
          .running_mean = AddBuffer("running_mean", Zeros(device, {channels}, dtype)),
          .running_variance = AddBuffer("running_var", Fill(Tensor(device, {channels}, dtype), 1)),
          .momentum = momentum,
          .epsilon = epsilon} {}

Tensor BatchNorm::Forward(const Tensor& x) {
  BatchNormOptions options = options_;
  options.weight = weight_->working;
  options.bias = bias_->working;
  options.training = is_training();
  Tensor y = cleat::BatchNorm(x, options);
  if (is_training() && x.count() > 0) Add(batches_, 1, batches_);
  return y;
}

Dropout::Dropout(double probability) : probability_(probability) {
  Require(probability >= 0 && probability <= 1,
          "Dropout: the probability must be in [0, 1], got {}", probability);
}

Tensor Dropout::Forward(const Tensor& x) {
  return is_training() ? cleat::Dropout(x, probability_) : x;
}

Function::Function(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  Require(static_cast<bool>(function_), "Function: the function is null");
}

Relu::Relu() : Function([](const Tensor& x) { return cleat::Relu(x); }) {}

Flatten::Flatten()
    : Function([](const Tensor& x) {
        Require(x.rank() >= 1, "Flatten: needs a batch axis, got a scalar");
        const Shape sample(std::span(x.shape().begin() + 1, x.shape().end()));
        return Reshape(x, {x.shape()[0], sample.count()});
      }) {}

MaxPool2d::MaxPool2d(Size2d size, const PoolOptions& options)
    : Function([=](const Tensor& x) { return cleat::MaxPool2d(x, size, options); }) {}

AveragePool2d::AveragePool2d(Size2d size, const PoolOptions& options)
    : Function([=](const Tensor& x) { return cleat::AveragePool2d(x, size, options); }) {}

GlobalAveragePool::GlobalAveragePool()
    : Function([](const Tensor& x) {
        Require(x.rank() == 4, "GlobalAveragePool: needs [batch, channels, height, width], got {}",
                ToString(x.shape()));
        return Mean(x, Kept({2, 3}));
      }) {}

}  // namespace cleat::nn
