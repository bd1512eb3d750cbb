#include "training.h"

namespace cleat::bench {

Builder& Builder::Dense(const std::vector<int64_t>& widths) {
  for (size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) Add<nn::Relu>();
    Add<nn::Linear>(run_.device, widths[i - 1], widths[i],
                    nn::LayerOptions{run_.precision.weights});
  }
  return *this;
}

Builder& Builder::Conv(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
  return Add<nn::Conv2d>(run_.device, inputs, outputs, size, ConvOptions{stride, size / 2},
                         nn::LayerOptions{run_.precision.weights});
}

Builder& Builder::ConvNorm(int64_t inputs, int64_t outputs, int64_t size, int64_t stride,
                           int64_t groups) {
  const ConvOptions window{.stride = stride, .padding = size / 2, .groups = groups};
  return Add<nn::Conv2d>(run_.device, inputs, outputs, size, window,
                         nn::LayerOptions{run_.precision.weights, /*has_bias=*/false})
      .Add<nn::BatchNorm>(run_.device, outputs, run_.precision.weights);
}

Tensor RandomClasses(const BenchRun& run, const Shape& shape, int64_t classes) {
  return Cast(FillUniform(Tensor(run.device, shape), 0, static_cast<double>(classes)), DType::kI64);
}

nn::Batch RandomBatch(const BenchRun& run, const Shape& inputs, int64_t classes) {
  return {FillNormal(Tensor(run.device, inputs, run.precision.weights)),
          RandomClasses(run, {inputs[0]}, classes)};
}

void BenchModel(const BenchRun& run, const char* name, nn::Layer& model, const nn::Batch& given) {
  const std::shared_ptr<Device>& device = run.device;
  nn::Adam adam(model.Parameters(),
                {.learning_rate = 1e-4, .working_dtype = run.precision.working});
  nn::Trainer trainer(device, adam, [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  });
  const nn::Batch batch = trainer.Stage(given);
  const double median_us = run.MedianMicroseconds([&] { trainer.Step(batch); });
  int64_t parameters = 0;
  for (const nn::Parameter* parameter : model.Parameters()) parameters += parameter->value.count();
  run.Report({.name = name,
              .median_us = median_us,
              .peak_bytes = device->memory_stats().peak,
              .parameters = parameters});
}

}  // namespace cleat::bench
