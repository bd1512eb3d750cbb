#include "job/layers.h"

#include <algorithm>

#include "cleat/functions.h"
#include "cleat/job.pb.h"
#include "cleat/transformers.h"
#include "job/reports/json.h"

namespace cleat::internal::job {
namespace {

using LayerList = google::protobuf::RepeatedPtrField<Job::Layer>;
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

nn::LayerOptions OptionsOf(const auto& layer, DType dtype) {
  return {dtype, !layer.has_bias() || layer.bias()};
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

nn::EmbeddingOptions TableOptions(const auto& layer, DType dtype) {
  return {dtype, layer.has_deviation() ? layer.deviation() : 0.02};
}

double EpsilonOf(const Job::Layer::Norm& norm) {
  return norm.has_epsilon() ? norm.epsilon() : NormOptions().epsilon;
}

nn::SelfAttentionOptions AttentionFrom(const Job::Layer::Attention& given, const std::string& path,
                                       bool learns_language) {
  RequireField(!learns_language || !given.has_causal() || given.causal(), path + ".causal",
               "without it, a position would see the very token that it has to predict");
  return {given.has_heads() ? given.heads() : 1,
          given.has_key_heads() ? std::optional(given.key_heads()) : std::nullopt,
          learns_language || given.causal()};
}

// The first that is not a block.
const Job::Layer* FirstLayerOf(const Job& job) {
  const auto* list = &job.layers();
  while (!list->empty() && list->Get(0).has_block()) list = &list->Get(0).block().layers();
  return list->empty() ? nullptr : &list->Get(0);
}

class Builder {
 public:
  Builder(const Config& config, std::shared_ptr<Device> device, Layers& built)
      : config_(config), device_(std::move(device)), built_(built) {}

  // `x` goes through each layer as it is made.
  void AddLayers(const LayerList& list, const std::string& path, nn::Sequential& layers, Tensor& x);

 private:
  std::unique_ptr<nn::Layer> MakeLayer(const Job::Layer& layer, const std::string& path, Tensor& x);
  std::unique_ptr<nn::Layer> MakeLeaf(const Job::Layer& layer, const std::string& path,
                                      const Shape& x);
  // Null for any other kind.
  std::unique_ptr<nn::Layer> MakeTransformerLeaf(const Job::Layer& layer, const std::string& path,
                                                 const Shape& x);

  const Config& config_;
  const std::shared_ptr<Device> device_;
  Layers& built_;
  int64_t layer_count_ = 0;
};

void Builder::AddLayers(const LayerList& list, const std::string& path, nn::Sequential& layers,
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

std::unique_ptr<nn::Layer> Builder::MakeLayer(const Job::Layer& layer, const std::string& path,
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
  if (layer.frozen()) built_.frozen.emplace_back(made.get())->SetFrozen(true);
  return made;
}

std::unique_ptr<nn::Layer> Builder::MakeLeaf(const Job::Layer& layer, const std::string& path,
                                             const Shape& x) {
  if (std::unique_ptr<nn::Layer> made = MakeTransformerLeaf(layer, path, x)) return made;
  const DType dtype = config_.precision().weights;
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

std::unique_ptr<nn::Layer> Builder::MakeTransformerLeaf(const Job::Layer& layer,
                                                        const std::string& path, const Shape& x) {
  const DType dtype = config_.precision().weights;
  const int64_t width = x[x.rank() - 1];
  if (layer.has_positions() || layer.has_attention()) {
    RequireField(x.rank() == 3, path,
                 "this layer takes a sequence of vectors, but a sample here has shape {}",
                 SampleShape(x));
  }
  switch (layer.kind_case()) {
    case Job::Layer::kEmbedding: {
      RequireField(&layer == FirstLayerOf(config_.job()) && built_.embedding == nullptr, path,
                   "an embedding must be the first layer");
      const Job::Layer::Embedding& given = layer.embedding();
      const bool has_bytes = config_.job().data().has_text() && !given.has_count();
      auto made = std::make_unique<nn::Embedding>(device_, has_bytes ? 256 : given.count(),
                                                  given.width(), TableOptions(given, dtype));
      built_.embedding = made.get();
      return made;
    }
    case Job::Layer::kPositions: {
      const Job::Layer::Positions& given = layer.positions();
      return std::make_unique<nn::PositionEmbedding>(
          device_, given.has_count() ? given.count() : x[1], width, TableOptions(given, dtype));
    }
    case Job::Layer::kLayerNorm:
      return std::make_unique<nn::LayerNorm>(device_, width, OptionsOf(layer.layer_norm(), dtype),
                                             EpsilonOf(layer.layer_norm()));
    case Job::Layer::kRmsNorm:
      RequireField(!layer.rms_norm().bias(), path + ".rms_norm.bias", "is for layer_norm");
      return std::make_unique<nn::RmsNorm>(device_, width, dtype, EpsilonOf(layer.rms_norm()));
    case Job::Layer::kAttention:
      return std::make_unique<nn::SelfAttention>(
          device_, width,
          AttentionFrom(layer.attention(), path + ".attention", config_.learns_language()),
          OptionsOf(layer.attention(), dtype));
    case Job::Layer::kTiedLogits:
      RequireField(built_.embedding != nullptr, path, "there is no embedding to tie it to");
      RequireField(!layer.frozen(), path + ".frozen",
                   "it has no weights of its own; freeze the embedding");
      return std::make_unique<nn::Function>(
          [embedding = built_.embedding](const Tensor& each) { return embedding->Logits(each); });
    default:
      return nullptr;
  }
}

}  // namespace

bool StartsWithEmbedding(const Config& config) {
  const Job::Layer* first = FirstLayerOf(config.job());
  return first != nullptr && first->has_embedding();
}

Tensor BuildLayers(const Config& config, Tensor x, Layers& layers) {
  Builder(config, x.device(), layers).AddLayers(config.job().layers(), "layers", layers.all, x);
  return x;
}

}  // namespace cleat::internal::job
