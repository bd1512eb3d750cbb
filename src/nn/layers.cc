#include "cleat/nn/layers.h"

#include <cmath>

#include "cleat/functions.h"
#include "require.h"

namespace cleat::nn {

Linear::Linear(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs,
               DType dtype) {
  Require(inputs >= 1 && outputs >= 1, "Linear: needs at least one input and output, got {} and {}",
          inputs, outputs);
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  const auto parameter = [&](const char* name, const Shape& shape) {
    const Tensor value = FillUniform(Tensor(device, shape, dtype), -bound, bound);
    return Parameter{name, value, value.RequireGrad()};
  };
  weight_ = parameter("weight", {outputs, inputs});
  bias_ = parameter("bias", {outputs});
}

Tensor Linear::Forward(const Tensor& x) {
  return cleat::Linear(Cast(x, weight_.working.dtype()), weight_.working, bias_.working);
}

Tensor Relu::Forward(const Tensor& x) { return cleat::Relu(x); }

Tensor Flatten::Forward(const Tensor& x) {
  Require(x.rank() >= 1, "Flatten: needs a batch axis, got a scalar");
  const Shape sample(std::span(x.shape().begin() + 1, x.shape().end()));
  return Reshape(x, {x.shape()[0], sample.count()});
}

Sequential& Sequential::Add(std::unique_ptr<Layer> layer) {
  Require(layer != nullptr, "Sequential::Add: the layer is null");
  for (Parameter* parameter : layer->Parameters()) {
    parameter->name = fmt::format("{}.{}", layers_.size(), parameter->name);
  }
  layers_.push_back(std::move(layer));
  return *this;
}

Tensor Sequential::Forward(const Tensor& x) {
  Tensor y = x;
  for (const std::unique_ptr<Layer>& layer : layers_) y = layer->Forward(y);
  return y;
}

std::vector<Parameter*> Sequential::Parameters() {
  std::vector<Parameter*> all;
  for (const std::unique_ptr<Layer>& layer : layers_) {
    for (Parameter* parameter : layer->Parameters()) all.push_back(parameter);
  }
  return all;
}

}  // namespace cleat::nn
