// The network that a job describes, from its stored inputs to its loss.
#pragma once

#include "job.h"

namespace cleat::command {

class Model {
 public:
  enum class Purpose { kTraining, kPredicting };

  // For inputs like these. Before it takes any memory, it checks that the layers fit them, each
  // other, and the device.
  Model(const JobFile& file, const std::shared_ptr<Device>& device, const Shape& inputs,
        Purpose purpose = Purpose::kTraining);

  nn::Layer& layers() { return layers_; }
  const Shape& output_shape() const { return output_shape_; }  // Of one sample.

  bool takes_tokens() const { return first_layer_ != nullptr && first_layer_->has_embedding(); }
  int64_t token_count() const;  // If it does.

  // At first it is training.
  void SetTraining(bool training);

  Tensor Forward(const Tensor& inputs);
  Tensor Loss(const Tensor& outputs, const Tensor& labels) const;

 private:
  using LayerList = google::protobuf::RepeatedPtrField<Job::Layer>;

  Model(const JobFile& file, const std::shared_ptr<Device>& device);  // With no layers yet.
  void RequireRoom(const Shape& inputs, Purpose purpose) const;
  void Build(const Shape& inputs);

  // Inputs cross to the device as they are stored, often as bytes, and are scaled there.
  Tensor Prepare(const Tensor& inputs) const;
  Tensor AsLayersSeeIt(const Tensor& samples) const;
  Tensor PerChannel(const google::protobuf::RepeatedField<double>& numbers, const Shape& inputs,
                    const std::string& path) const;

  // `x` is a batch of no samples, which goes through each layer as it is made.
  void AddLayers(const LayerList& list, const std::string& path, nn::Sequential& layers, Tensor& x);
  std::unique_ptr<nn::Layer> MakeLayer(const Job::Layer& layer, const std::string& path, Tensor& x);
  std::unique_ptr<nn::Layer> MakeLeaf(const Job::Layer& layer, const std::string& path,
                                      const Shape& x);
  // Null for any other kind.
  std::unique_ptr<nn::Layer> MakeTransformerLeaf(const Job::Layer& layer, const std::string& path,
                                                 const Shape& x);

  const JobFile& file_;
  const std::shared_ptr<Device> device_;
  const Job::Layer* const first_layer_;  // That is not a block.
  Tensor mean_;
  Tensor deviation_;
  nn::Sequential layers_;
  std::vector<nn::Layer*> frozen_;
  const nn::Embedding* embedding_ = nullptr;
  int64_t layer_count_ = 0;
  Shape output_shape_;
};

nn::LayerOptions OptionsOf(const auto& layer, DType dtype) {
  return {dtype, !layer.has_bias() || layer.bias()};
}

inline Shape SampleShape(const Shape& batch) {
  return Shape(std::span(batch.begin() + 1, batch.end()));
}

}  // namespace cleat::command
