// The layers of a job that transformers are made of.
#include "cleat/cleat.h"
#include "model.h"

namespace cleat::command {
namespace {

using internal::RequireField;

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

}  // namespace

std::unique_ptr<nn::Layer> Model::MakeTransformerLeaf(const Job::Layer& layer,
                                                      const std::string& path, const Shape& x) {
  const DType dtype = file_.precision().weights;
  const int64_t width = x[x.rank() - 1];
  if (layer.has_positions() || layer.has_attention()) {
    RequireField(x.rank() == 3, path,
                 "this layer takes a sequence of vectors, but a sample here has shape {}",
                 SampleShape(x));
  }
  switch (layer.kind_case()) {
    case Job::Layer::kEmbedding: {
      RequireField(&layer == first_layer_ && embedding_ == nullptr, path,
                   "an embedding must be the first layer");
      const Job::Layer::Embedding& given = layer.embedding();
      const bool has_bytes = file_.job().data().has_text() && !given.has_count();
      auto made = std::make_unique<nn::Embedding>(device_, has_bytes ? 256 : given.count(),
                                                  given.width(), TableOptions(given, dtype));
      embedding_ = made.get();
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
          AttentionFrom(layer.attention(), path + ".attention", file_.learns_language()),
          OptionsOf(layer.attention(), dtype));
    case Job::Layer::kTiedLogits:
      RequireField(embedding_ != nullptr, path, "there is no embedding to tie it to");
      RequireField(!layer.frozen(), path + ".frozen",
                   "it has no weights of its own; freeze the embedding");
      return std::make_unique<nn::Function>(
          [embedding = embedding_](const Tensor& each) { return embedding->Logits(each); });
    default:
      return nullptr;
  }
}

}  // namespace cleat::command
