// The network that a job describes, from its stored inputs to its loss.
#pragma once

#include "job/layers.h"

namespace cleat::internal::job {

class Model {
 public:
  enum class Purpose { kTraining, kPredicting };

  // For inputs like these. Before it takes any memory, it checks that the layers fit them, each
  // other, and the device.
  Model(const Config& config, const std::shared_ptr<Device>& device, const Shape& inputs,
        Purpose purpose = Purpose::kTraining);

  const std::shared_ptr<Device>& device() const { return device_; }
  nn::Layer& layers() { return layers_.all; }
  const Shape& output_shape() const { return output_shape_; }  // Of one sample.

  bool takes_tokens() const { return takes_tokens_; }
  int64_t token_count() const;  // If it does.

  // At first it is training.
  void SetTraining(bool training);

  Tensor Forward(const Tensor& inputs);
  Tensor Loss(const Tensor& outputs, const Tensor& labels) const;

 private:
  Model(const Config& config, const std::shared_ptr<Device>& device);  // With no layers yet.
  void RequireRoom(const Shape& inputs, Purpose purpose) const;
  void Build(const Shape& inputs);

  // Inputs cross to the device as they are stored, often as bytes, and are scaled there.
  Tensor Preprocess(const Tensor& inputs) const;
  Tensor ToChannelsFirst(const Tensor& samples) const;
  Tensor PerChannel(const std::vector<double>& numbers, const Shape& inputs,
                    const std::string& path) const;

  const Config& config_;
  const std::shared_ptr<Device> device_;
  const bool takes_tokens_;
  Tensor mean_;
  Tensor deviation_;
  Layers layers_;
  Shape output_shape_;
};

}  // namespace cleat::internal::job
