// A step is forward, cross-entropy, backward and Adam, on a random batch that is already on the
// device, through the same layers and trainer that `cleat train` uses.
#include "bench.h"
#include "cleat/nn/trainer.h"

namespace cleat::command {
namespace {

void BenchDense(const BenchRun& run, const char* name, int64_t batch_size,
                const std::vector<int64_t>& widths) {
  const std::shared_ptr<Device>& device = run.device;
  nn::Sequential model;
  for (size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) model.Add(std::make_unique<nn::Relu>());
    model.Add(
        std::make_unique<nn::Linear>(device, widths[i - 1], widths[i], run.precision.weights));
  }
  nn::Adam adam(model.Parameters(), {.learning_rate = 1e-4, .working_type = run.precision.working});
  nn::Trainer trainer(device, adam, [&](const nn::Batch& batch) {
    Tensor loss = CrossEntropy(model.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  });
  const nn::Batch batch = trainer.Stage(
      {FillNormal(Tensor(device, {batch_size, widths.front()}, run.precision.weights)),
       Cast(FillUniform(Tensor(device, {batch_size}), 0, static_cast<double>(widths.back())),
            DType::kI64)});
  const double median_us = run.MedianMicroseconds([&] { trainer.Step(batch); });
  run.Report({.name = name, .median_us = median_us, .peak_bytes = device->memory_stats().peak});
}

}  // namespace

void BenchMlp(const BenchRun& run) { BenchDense(run, "train/mlp", 128, {784, 512, 256, 10}); }

void BenchWide(const BenchRun& run) {
  BenchDense(run, "train/wide", run.is_gpu ? 4096 : 256, {4096, 4096, 4096, 4096, 1024});
}

}  // namespace cleat::command
