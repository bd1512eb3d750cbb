#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cleat/tensor.h"

namespace cleat::nn {

struct Parameter {
  std::string name;  // As PyTorch would have it: "2.weight".
  Tensor value;      // What an optimizer updates.
  // What Forward computes with, and whose gradient Backward gives: `value` itself, or a 16-bit copy
  // that the optimizer keeps up to date.
  Tensor working;
};

class Layer {
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // The first axis of `x` is the batch.
  virtual Tensor Forward(const Tensor& x) = 0;

  // Valid for as long as the layer lives.
  virtual std::vector<Parameter*> Parameters() { return {}; }
};

// x * transpose(weight) + bias, with x cast to the type of the working weights. Both parameters
// start uniform within 1 / sqrt(inputs), as in PyTorch.
class Linear final : public Layer {
 public:
  Linear(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs,
         DType dtype = DType::kF32);

  Tensor Forward(const Tensor& x) override;
  std::vector<Parameter*> Parameters() override { return {&weight_, &bias_}; }

 private:
  Parameter weight_;
  Parameter bias_;
};

class Relu final : public Layer {
 public:
  Tensor Forward(const Tensor& x) override;
};

// Makes each sample a vector.
class Flatten final : public Layer {
 public:
  Tensor Forward(const Tensor& x) override;
};

// Layers applied in order.
class Sequential final : public Layer {
 public:
  // Puts the layer's position in front of the names of its parameters.
  Sequential& Add(std::unique_ptr<Layer> layer);

  Tensor Forward(const Tensor& x) override;
  std::vector<Parameter*> Parameters() override;

 private:
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace cleat::nn
