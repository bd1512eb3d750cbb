// Layers, with the names, shapes and first values that PyTorch gives their parameters.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cleat/images.h"
#include "cleat/tensor.h"

namespace cleat::nn {

struct Parameter {
  std::string name;  // From the outermost layer: "2.weight".
  Tensor value;      // What an optimizer updates.
  // What Forward computes with, and whose gradient Backward gives: `value` itself, or a 16-bit copy
  // that the optimizer keeps up to date.
  Tensor working;
};

// To write one, add its parameters and parts in the constructor, and override Forward.
class Layer {
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // The first axis of `x` is the batch.
  virtual Tensor Forward(const Tensor& x) = 0;

  // Its own and its parts'. Valid for as long as the layer lives.
  std::vector<Parameter*> Parameters();

  // PyTorch's state_dict: views of the parameters' values, and of buffers such as running
  // statistics.
  std::map<std::string, Tensor> State() const;

  // Copies such a state in, from any device and type. Throws InvalidArgument, with nothing changed,
  // if a shape differs or, if `strict`, a name is missing on either side.
  void LoadState(const std::map<std::string, Tensor>& state, bool strict = true);

  // These two reach its parts, and make a Sequence that rests on the old setting stale. Outside
  // training, Dropout does nothing and BatchNorm uses its running statistics. Frozen parameters get
  // no gradient, and so no update.
  void SetTraining(bool training);
  void SetFrozen(bool frozen);
  bool is_training() const;

 protected:
  // A name is unique in its layer, is not empty, and has no dot or slash. An optimizer may replace
  // the Parameter's `working`, so keep the reference, and read that in each Forward.
  Parameter& AddParameter(const std::string& name, const Tensor& value);
  // A tensor that is in the state, but is not trained. Returns it.
  Tensor AddBuffer(const std::string& name, const Tensor& value);
  // Puts `name` and a dot in front of the part's names.
  Layer& AddPart(const std::string& name, std::unique_ptr<Layer> part);

 private:
  void Claim(const std::string& name);
  template <typename Self, typename Visit>
  static void Walk(Self& layer, const Visit& visit);

  std::string prefix_;
  std::vector<std::string> names_;
  std::list<Parameter> parameters_;
  std::map<std::string, Tensor> buffers_;
  std::vector<std::unique_ptr<Layer>> parts_;
  std::shared_ptr<bool> is_training_ = std::make_shared<bool>(true);  // A Sequence may outlive it.
};

struct LayerOptions {
  DType dtype = DType::kF32;
  bool has_bias = true;
};

// These three cast their input to the type of the working weights.

class Linear final : public Layer {
 public:
  Linear(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs,
         const LayerOptions& options = {});

  Tensor Forward(const Tensor& x) override;

 private:
  Parameter* weight_;
  Parameter* bias_ = nullptr;
};

class Conv2d final : public Layer {
 public:
  Conv2d(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs, Size2d size,
         const ConvOptions& window = {}, const LayerOptions& options = {});

  Tensor Forward(const Tensor& x) override;

 private:
  ConvOptions window_;
  Parameter* weight_;
  Parameter* bias_ = nullptr;
};

class ConvTranspose2d final : public Layer {
 public:
  ConvTranspose2d(const std::shared_ptr<Device>& device, int64_t inputs, int64_t outputs,
                  Size2d size, const ConvOptions& window = {}, Size2d output_padding = 0,
                  const LayerOptions& options = {});

  Tensor Forward(const Tensor& x) override;

 private:
  ConvOptions window_;
  Size2d output_padding_;
  Parameter* weight_;
  Parameter* bias_ = nullptr;
};

// For vectors and images alike.
class BatchNorm final : public Layer {
 public:
  BatchNorm(const std::shared_ptr<Device>& device, int64_t channels, DType dtype = DType::kF32,
            double epsilon = 1e-5, double momentum = 0.1);

  Tensor Forward(const Tensor& x) override;

 private:
  Parameter* weight_;
  Parameter* bias_;
  Tensor batches_;
  BatchNormOptions options_;
};

// These two normalise along the last axis, and give the type of their working weights.

class LayerNorm final : public Layer {
 public:
  LayerNorm(const std::shared_ptr<Device>& device, int64_t width, const LayerOptions& options = {},
            double epsilon = 1e-5);

  Tensor Forward(const Tensor& x) override;

 private:
  Parameter* weight_;
  Parameter* bias_ = nullptr;
  double epsilon_;
};

class RmsNorm final : public Layer {
 public:
  RmsNorm(const std::shared_ptr<Device>& device, int64_t width, DType dtype = DType::kF32,
          double epsilon = 1e-5);

  Tensor Forward(const Tensor& x) override;

 private:
  Parameter* weight_;
  double epsilon_;
};

struct EmbeddingOptions {
  DType dtype = DType::kF32;
  double deviation = 1;  // Of the first values. With Logits, 0.02 suits better.
};

// A vector for each of `count` integers. It gives `dtype` whatever the working type, so that
// residual sums that start here keep their precision.
class Embedding final : public Layer {
 public:
  Embedding(const std::shared_ptr<Device>& device, int64_t count, int64_t width,
            const EmbeddingOptions& options = {});

  Tensor Forward(const Tensor& x) override;

  // A Linear with the same weights: a logit for each of the integers.
  Tensor Logits(const Tensor& x) const;

 private:
  Parameter* weight_;
};

// Adds a vector for each position to x[batch, at most `count`, width].
class PositionEmbedding final : public Layer {
 public:
  PositionEmbedding(const std::shared_ptr<Device>& device, int64_t count, int64_t width,
                    const EmbeddingOptions& options = {});

  Tensor Forward(const Tensor& x) override;

 private:
  Parameter* weight_;
};

struct SelfAttentionOptions {
  int64_t heads = 1;
  std::optional<int64_t> key_heads = std::nullopt;  // By default, as many.
  bool causal = false;
};

// PyTorch's MultiheadAttention, of x[batch, length, width] to itself.
class SelfAttention final : public Layer {
 public:
  SelfAttention(const std::shared_ptr<Device>& device, int64_t width,
                const SelfAttentionOptions& attention, const LayerOptions& options = {});

  Tensor Forward(const Tensor& x) override { return Forward(x, {}); }
  Tensor Forward(const Tensor& x, const Tensor& mask);  // As AttentionOptions has it.

 private:
  int64_t heads_;
  int64_t key_heads_;
  bool causal_;
  Parameter* weight_;
  Parameter* bias_ = nullptr;
  Layer* output_;
};

class Dropout final : public Layer {
 public:
  explicit Dropout(double probability = 0.5);

  Tensor Forward(const Tensor& x) override;

 private:
  double probability_;
};

// Any function without parameters, such as an activation.
class Function : public Layer {
 public:
  explicit Function(std::function<Tensor(const Tensor&)> function);

  Tensor Forward(const Tensor& x) final { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

struct Relu final : Function {
  Relu();
};

// Makes each sample a vector.
struct Flatten final : Function {
  Flatten();
};

struct MaxPool2d final : Function {
  explicit MaxPool2d(Size2d size, const PoolOptions& options = {});
};

struct AveragePool2d final : Function {
  explicit AveragePool2d(Size2d size, const PoolOptions& options = {});
};

// Leaves one pixel of each image.
struct GlobalAveragePool final : Function {
  GlobalAveragePool();
};

// Layers applied in order.
class Sequential : public Layer {
 public:
  // Without a name, the layer is named by its position.
  Sequential& Add(std::unique_ptr<Layer> layer, const std::string& name = "");

  Tensor Forward(const Tensor& x) override;

 private:
  std::vector<Layer*> layers_;
};

// What the layers give, plus their input, which may go through a shortcut first. The sum has the
// wider of their types.
class Residual final : public Sequential {
 public:
  Residual& SetShortcut(std::unique_ptr<Layer> shortcut, const std::string& name = "downsample");

  Tensor Forward(const Tensor& x) override;

 private:
  Layer* shortcut_ = nullptr;
};

}  // namespace cleat::nn
