// Turns a job's list of layers into nn's.
#pragma once

#include "cleat/nn/layers.h"
#include "job/config.h"

namespace cleat::internal::job {

struct Layers {
  nn::Sequential all;
  std::vector<nn::Layer*> frozen;
  const nn::Embedding* embedding = nullptr;  // If that is the first.
};

bool StartsWithEmbedding(const Config& config);

// Each layer takes its sizes from `x`, a batch of no samples, which goes through them as they are
// made. Returns what the last one gives. Throws FieldError.
Tensor BuildLayers(const Config& config, Tensor x, Layers& layers);

inline Shape SampleShape(const Shape& batch) {
  return Shape(std::span(batch.begin() + 1, batch.end()));
}

}  // namespace cleat::internal::job
