#include "model.h"

#include <algorithm>

#include "cleat/cleat.h"
#include "output.h"

namespace cleat::command {
namespace {

using internal::FieldError;
using internal::RequireField;
using Numbers = google::protobuf::RepeatedField<uint32_t>;

constexpr int64_t kMostLayers = 10'000;

Size2d SizeFrom(const Numbers& numbers, const std::string& path,
                std::optional<Size2d> otherwise = {}) {
  if (numbers.empty() && otherwise) return *otherwise;
  RequireField(numbers.size() == 1 || numbers.size() == 2, path,
               "needs one number, or two for height and width; got {}", numbers.size());
  return {numbers[0], numbers[numbers.size() - 1]};
}

int64_t OutputsOf(const auto& layer, const std::string& path) {
  RequireField(layer.outputs() > 0, path + ".outputs", "must be above 0, got 0");
  return layer.outputs();
}

std::unique_ptr<nn::Layer> MakeConv(const Job::Layer& layer, const std::string& layer_path,
                                    const std::shared_ptr<Device>& device, int64_t channels,
                                    DType dtype) {
  const Job::Layer::Conv& conv = layer.has_conv() ? layer.conv() : layer.conv_transpose();
  const std::string path = layer_path + (layer.has_conv() ? ".conv" : ".conv_transpose");
  const int64_t outputs = OutputsOf(conv, path);
  const Size2d size = SizeFrom(conv.size(), path + ".size");
  const ConvOptions window{
      SizeFrom(conv.stride(), path + ".stride", 1), SizeFrom(conv.padding(), path + ".padding", 0),
      SizeFrom(conv.dilation(), path + ".dilation", 1), conv.has_groups() ? conv.groups() : 1};
  if (layer.has_conv_transpose()) {
    return std::make_unique<nn::ConvTranspose2d>(
        device, channels, outputs, size, window,
        SizeFrom(conv.output_padding(), path + ".output_padding", 0), OptionsOf(conv, dtype));
  }
  RequireField(conv.output_padding().empty(), path, "output_padding is for conv_transpose");
  return std::make_unique<nn::Conv2d>(device, channels, outputs, size, window,
                                      OptionsOf(conv, dtype));
}

template <typename Kind>
std::unique_ptr<nn::Layer> MakePool(const Job::Layer::Pool& pool, const std::string& path) {
  const Size2d size = SizeFrom(pool.size(), path + ".size");
  return std::make_unique<Kind>(
      size, PoolOptions{.stride = SizeFrom(pool.stride(), path + ".stride", size),
                        .padding = SizeFrom(pool.padding(), path + ".padding", 0),
                        .ceil_mode = pool.ceil_mode()});
}

std::unique_ptr<nn::Layer> MakeActivation(Tensor (*function)(const Tensor&, const Tensor&)) {
  return std::make_unique<nn::Function>([=](const Tensor& x) { return function(x, {}); });
}

const Job::Layer* FirstLayerOf(const Job& job) {
  const auto* list = &job.layers();
  while (!list->empty() && list->Get(0).has_block()) list = &list->Get(0).block().layers();
  return list->empty() ? nullptr : &list->Get(0);
}

}  // namespace

Model::Model(const JobFile& file, const std::shared_ptr<Device>& device)
    : file_(file), device_(device), first_layer_(FirstLayerOf(file.job())) {}

Model::Model(const JobFile& file, const std::shared_ptr<Device>& device, const Shape& inputs,
             Purpose purpose)
    : Model(file, device) {
  RequireRoom(inputs, purpose);
  Build(inputs);
  SetTraining(true);
}

void Model::Build(const Shape& inputs) {
  const Job& job = file_.job();
  file_.At("layers", [&] {
    mean_ = PerChannel(job.data().mean(), inputs, "data.mean[0]");
    deviation_ = PerChannel(job.data().deviation(), inputs, "data.deviation[0]");
    RequireField(takes_tokens() || !file_.learns_language(), "layers",
                 "for text or tokens, the first layer must be an embedding");
    RequireField(!takes_tokens() ||
                     (job.data().divide_by() == 1 && !mean_.defined() && !deviation_.defined()),
                 "data",
                 "an embedding takes tokens as they are: remove divide_by, mean and deviation");
    const NoGradScope no_grad;
    Shape none = inputs;
    none[0] = 0;
    Tensor x = Prepare(Tensor(device_, none));
    AddLayers(job.layers(), "layers", layers_, x);
    output_shape_ = SampleShape(x.shape());
    RequireField(!layers_.Parameters().empty(), "layers",
                 "there is nothing to train: add a linear or conv layer");
    const std::string last = fmt::format("layers[{}]", job.layers_size() - 1);
    if (file_.learns_language()) {
      return RequireField(
          output_shape_.rank() == 2 && output_shape_[0] == inputs[1], last,
          "the last layer must give logits for each position, but a sample here has shape {}",
          output_shape_);
    }
    RequireField(!file_.classifies() || output_shape_.rank() == 1, last,
                 "the last layer must give a logit for each class, but a sample here has shape {}; "
                 "add `flatten {{}}`",
                 output_shape_);
  });
}

Tensor Model::PerChannel(const google::protobuf::RepeatedField<double>& numbers,
                         const Shape& inputs, const std::string& path) const {
  if (numbers.empty()) return {};
  const bool channels_first = inputs.rank() == 4 && !file_.job().data().channels_last();
  const int64_t channels =
      inputs.rank() == 1 || inputs.rank() == 3 ? 1 : inputs[channels_first ? 1 : inputs.rank() - 1];
  RequireField(numbers.size() == 1 || numbers.size() == channels, path,
               "for samples of shape {} it needs 1 or {} numbers, got {}", SampleShape(inputs),
               channels, numbers.size());
  const std::vector values(numbers.begin(), numbers.end());
  return Tensor::FromVector(device_, values,
                            channels_first ? Shape{numbers.size(), 1, 1} : Shape{numbers.size()},
                            file_.precision().weights);
}

Tensor Model::AsLayersSeeIt(const Tensor& samples) const {
  const Shape& shape = samples.shape();
  if (shape.rank() == 1) return Reshape(samples, {shape[0], 1});
  if (shape.rank() == 3) return Reshape(samples, {shape[0], 1, shape[1], shape[2]});
  return shape.rank() == 4 && file_.job().data().channels_last() ? Permute(samples, {0, 3, 1, 2})
                                                                 : samples;
}

Tensor Model::Prepare(const Tensor& inputs) const {
  if (takes_tokens()) return Cast(inputs, DType::kI64);
  const Precision precision = file_.precision();
  Tensor x = Cast(inputs, precision.weights) / file_.job().data().divide_by();
  if (mean_.defined()) x = x - mean_;
  if (deviation_.defined()) x = x / deviation_;
  return AsLayersSeeIt(Cast(x, precision.working));
}

void Model::AddLayers(const LayerList& list, const std::string& path, nn::Sequential& layers,
                      Tensor& x) {
  for (int i = 0; i < list.size(); ++i) {
    const Job::Layer& layer = list[i];
    const std::string own_path = fmt::format("{}[{}]", path, i);
    RequireField(!layer.has_repeat() || layer.repeat() > 0, own_path + ".repeat",
                 "must be above 0, got 0");
    RequireField(IsUtf8(layer.name()), own_path + ".name",
                 "must be UTF-8, as the names of saved weights are; save the job in that encoding");
    try {
      auto copies =
          layer.has_repeat() && layer.has_name() ? std::make_unique<nn::Sequential>() : nullptr;
      for (uint32_t copy = 0; copy < std::max(layer.repeat(), 1U); ++copy) {
        (copies ? *copies : layers).Add(MakeLayer(layer, own_path, x), copies ? "" : layer.name());
      }
      if (copies) layers.Add(std::move(copies), layer.name());
    } catch (const FieldError&) {
      throw;
    } catch (const InvalidArgument& error) {
      throw FieldError(own_path, error.what());
    }
  }
}

std::unique_ptr<nn::Layer> Model::MakeLayer(const Job::Layer& layer, const std::string& path,
                                            Tensor& x) {
  RequireField(++layer_count_ <= kMostLayers, path, "a job may have at most {} layers",
               kMostLayers);
  std::unique_ptr<nn::Layer> made;
  if (layer.has_block()) {
    auto block = std::make_unique<nn::Sequential>();
    AddLayers(layer.block().layers(), path + ".block.layers", *block, x);
    made = std::move(block);
  } else if (layer.has_residual()) {
    auto block = std::make_unique<nn::Residual>();
    Tensor skipped = x;
    AddLayers(layer.residual().layers(), path + ".residual.layers", *block, x);
    if (!layer.residual().shortcut().empty()) {
      auto shortcut = std::make_unique<nn::Sequential>();
      AddLayers(layer.residual().shortcut(), path + ".residual.shortcut", *shortcut, skipped);
      block->SetShortcut(std::move(shortcut));
    }
    RequireField(
        x.shape() == skipped.shape(), path,
        "its layers give samples of shape {}, so it needs a shortcut that does too, not {}",
        SampleShape(x.shape()), SampleShape(skipped.shape()));
    made = std::move(block);
  } else {
    made = MakeLeaf(layer, path, x.shape());
    made->SetTraining(false);
    x = made->Forward(x);
  }
  if (layer.frozen()) frozen_.emplace_back(made.get())->SetFrozen(true);
  return made;
}

std::unique_ptr<nn::Layer> Model::MakeLeaf(const Job::Layer& layer, const std::string& path,
                                           const Shape& x) {
  if (std::unique_ptr<nn::Layer> made = MakeTransformerLeaf(layer, path, x)) return made;
  const DType dtype = file_.precision().weights;
  const auto require_images = [&] {
    RequireField(x.rank() == 4, path, "this layer takes images, but a sample here has shape {}",
                 SampleShape(x));
  };
  switch (layer.kind_case()) {
    case Job::Layer::kFlatten:
      return std::make_unique<nn::Flatten>();
    case Job::Layer::kLinear:
      RequireField(x.rank() == 2 || x.rank() == 3, path,
                   "linear takes vectors, but a sample here has shape {}; put `flatten {{}}` first",
                   SampleShape(x));
      return std::make_unique<nn::Linear>(device_, x[x.rank() - 1],
                                          OutputsOf(layer.linear(), path + ".linear"),
                                          OptionsOf(layer.linear(), dtype));
    case Job::Layer::kConv:
    case Job::Layer::kConvTranspose:
      require_images();
      return MakeConv(layer, path, device_, x[1], dtype);
    case Job::Layer::kBatchNorm: {
      RequireField(x.rank() != 3, path, "this layer does not take sequences; use layer_norm");
      const Job::Layer::BatchNorm& norm = layer.batch_norm();
      const BatchNormOptions usual;
      return std::make_unique<nn::BatchNorm>(
          device_, x[1], dtype, norm.has_epsilon() ? norm.epsilon() : usual.epsilon,
          norm.has_momentum() ? norm.momentum() : usual.momentum);
    }
    case Job::Layer::kMaxPool:
      require_images();
      return MakePool<nn::MaxPool2d>(layer.max_pool(), path + ".max_pool");
    case Job::Layer::kAveragePool:
      require_images();
      return MakePool<nn::AveragePool2d>(layer.average_pool(), path + ".average_pool");
    case Job::Layer::kGlobalAveragePool:
      require_images();
      return std::make_unique<nn::GlobalAveragePool>();
    case Job::Layer::kDropout:
      return std::make_unique<nn::Dropout>(
          layer.dropout().has_probability() ? layer.dropout().probability() : 0.5);
    case Job::Layer::kRelu:
      return MakeActivation(Relu);
    case Job::Layer::kGelu:
      return MakeActivation(Gelu);
    case Job::Layer::kGeluTanh:
      return MakeActivation(GeluTanh);
    case Job::Layer::kSilu:
      return MakeActivation(Silu);
    case Job::Layer::kSigmoid:
      return MakeActivation(Sigmoid);
    case Job::Layer::kTanh:
      return MakeActivation(Tanh);
    default:
      throw FieldError(path, "must hold one kind of layer, such as linear, conv or relu");
  }
}

int64_t Model::token_count() const { return embedding_->State().at("weight").shape()[0]; }

void Model::SetTraining(bool training) {
  layers_.SetTraining(training);
  for (nn::Layer* layer : frozen_) layer->SetTraining(false);
}

Tensor Model::Forward(const Tensor& inputs) { return layers_.Forward(Prepare(inputs)); }

Tensor Model::Loss(const Tensor& outputs, const Tensor& labels) const {
  if (!file_.classifies()) {
    return SquaredError(
        outputs, Reshape(AsLayersSeeIt(Cast(labels, file_.precision().weights)), outputs.shape()));
  }
  const bool are_integers = !IsFloating(labels.dtype()) && labels.dtype() != DType::kBool;
  return CrossEntropy(Reshape(outputs, {labels.count(), -1}),
                      Reshape(are_integers ? labels : Cast(labels, DType::kI64), {labels.count()}));
}

}  // namespace cleat::command
