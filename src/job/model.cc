#include "job/model.h"

#include "cleat/functions.h"
#include "cleat/job.pb.h"

namespace cleat::internal::job {

Model::Model(const Config& config, const std::shared_ptr<Device>& device)
    : config_(config), device_(device), takes_tokens_(StartsWithEmbedding(config)) {}

Model::Model(const Config& config, const std::shared_ptr<Device>& device, const Shape& inputs,
             Purpose purpose)
    : Model(config, device) {
  RequireRoom(inputs, purpose);
  Build(inputs);
  SetTraining(true);
}

void Model::Build(const Shape& inputs) {
  const Job& job = config_.job();
  config_.At("layers", [&] {
    const Job::Data& data = job.data();
    mean_ = PerChannel({data.mean().begin(), data.mean().end()}, inputs, "data.mean[0]");
    deviation_ =
        PerChannel({data.deviation().begin(), data.deviation().end()}, inputs, "data.deviation[0]");
    RequireField(takes_tokens() || !config_.learns_language(), "layers",
                 "for text or tokens, the first layer must be an embedding");
    RequireField(
        !takes_tokens() || (data.divide_by() == 1 && !mean_.defined() && !deviation_.defined()),
        "data", "an embedding takes tokens as they are: remove divide_by, mean and deviation");
    const NoGradScope no_grad;
    Shape none = inputs;
    none[0] = 0;
    const Tensor x = BuildLayers(config_, Preprocess(Tensor(device_, none)), layers_);
    output_shape_ = SampleShape(x.shape());
    RequireField(!layers_.all.Parameters().empty(), "layers",
                 "there is nothing to train: add a linear or conv layer");
    const std::string last = fmt::format("layers[{}]", job.layers_size() - 1);
    if (config_.learns_language()) {
      return RequireField(
          output_shape_.rank() == 2 && output_shape_[0] == inputs[1], last,
          "the last layer must give logits for each position, but a sample here has shape {}",
          output_shape_);
    }
    RequireField(!config_.classifies() || output_shape_.rank() == 1, last,
                 "the last layer must give a logit for each class, but a sample here has shape {}; "
                 "add `flatten {{}}`",
                 output_shape_);
  });
}

Tensor Model::PerChannel(const std::vector<double>& numbers, const Shape& inputs,
                         const std::string& path) const {
  if (numbers.empty()) return {};
  const bool channels_first = inputs.rank() == 4 && !config_.job().data().channels_last();
  const int64_t channels =
      inputs.rank() == 1 || inputs.rank() == 3 ? 1 : inputs[channels_first ? 1 : inputs.rank() - 1];
  const int64_t count = std::ssize(numbers);
  RequireField(count == 1 || count == channels, path,
               "for samples of shape {} it needs 1 or {} numbers, got {}", SampleShape(inputs),
               channels, count);
  return Tensor::FromVector(device_, numbers, channels_first ? Shape{count, 1, 1} : Shape{count},
                            config_.precision().weights);
}

Tensor Model::ToChannelsFirst(const Tensor& samples) const {
  const Shape& shape = samples.shape();
  if (shape.rank() == 1) return Reshape(samples, {shape[0], 1});
  if (shape.rank() == 3) return Reshape(samples, {shape[0], 1, shape[1], shape[2]});
  return shape.rank() == 4 && config_.job().data().channels_last() ? Permute(samples, {0, 3, 1, 2})
                                                                   : samples;
}

Tensor Model::Preprocess(const Tensor& inputs) const {
  if (takes_tokens()) return Cast(inputs, DType::kI64);
  const Precision precision = config_.precision();
  Tensor x = Cast(inputs, precision.weights) / config_.job().data().divide_by();
  if (mean_.defined()) x = x - mean_;
  if (deviation_.defined()) x = x / deviation_;
  return ToChannelsFirst(Cast(x, precision.working));
}

int64_t Model::token_count() const { return layers_.embedding->State().at("weight").shape()[0]; }

void Model::SetTraining(bool training) {
  layers_.all.SetTraining(training);
  for (nn::Layer* layer : layers_.frozen) layer->SetTraining(false);
}

Tensor Model::Forward(const Tensor& inputs) { return layers_.all.Forward(Preprocess(inputs)); }

Tensor Model::Loss(const Tensor& outputs, const Tensor& labels) const {
  if (!config_.classifies()) {
    return SquaredError(outputs, Reshape(ToChannelsFirst(Cast(labels, config_.precision().weights)),
                                         outputs.shape()));
  }
  const bool are_integers = !IsFloating(labels.dtype()) && labels.dtype() != DType::kBool;
  return CrossEntropy(Reshape(outputs, {labels.count(), -1}),
                      Reshape(are_integers ? labels : Cast(labels, DType::kI64), {labels.count()}));
}

}  // namespace cleat::internal::job
