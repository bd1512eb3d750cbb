// What the benchmarks of whole models share.
#pragma once

#include "cleat/nn/trainer.h"
#include "harness.h"

namespace cleat::bench {

// Appends layers for a run's device and precision.
class Builder {
 public:
  Builder(const BenchRun& run, nn::Sequential& layers) : run_(run), layers_(layers) {}

  template <typename Layer, typename... Arguments>
  Builder& Add(const Arguments&... arguments) {
    layers_.Add(std::make_unique<Layer>(arguments...));
    return *this;
  }

  // Linear layers, with ReLUs between them.
  Builder& Dense(const std::vector<int64_t>& widths);

  Builder& Conv(int64_t inputs, int64_t outputs, int64_t size, int64_t stride);
  Builder& ConvNorm(int64_t inputs, int64_t outputs, int64_t size, int64_t stride,
                    int64_t groups = 1);

 private:
  const BenchRun& run_;
  nn::Sequential& layers_;
};

Tensor RandomClasses(const BenchRun& run, const Shape& shape, int64_t classes);
nn::Batch RandomBatch(const BenchRun& run, const Shape& inputs, int64_t classes);

// A step is forward, cross-entropy, backward and Adam, on a batch that is already on the device,
// through the same layers and trainer that `cleat train` uses.
void BenchModel(const BenchRun& run, const char* name, nn::Layer& model, const nn::Batch& given);

}  // namespace cleat::bench
