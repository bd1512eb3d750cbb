#include "cleat/nn/trainer.h"

#include <cmath>
#include <utility>

#include "require.h"
#include "submit.h"

namespace cleat::nn {
namespace {

bool AreAlike(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype();
}

void CopyUnlessSame(const Tensor& destination, const Tensor& source) {
  if (source.block() != destination.block() || source.strides() != destination.strides()) {
    Copy(destination, source.Detach());
  }
}

}  // namespace

Trainer::Trainer(std::shared_ptr<Device> device, Optimizer& optimizer, Gradient gradient)
    : device_(std::move(device)), optimizer_(optimizer), gradient_(std::move(gradient)) {
  Require(device_ && gradient_, "Trainer: the device or the gradient function is null");
}

Trainer::RecordedStep& Trainer::StepFor(const Batch& batch) {
  for (RecordedStep& step : steps_) {
    if (AreAlike(step.batch.inputs, batch.inputs) && AreAlike(step.batch.labels, batch.labels)) {
      return step;
    }
  }
  Require(batch.inputs.rank() >= 1, "Trainer: the inputs need a batch axis");
  const auto like = [&](const Tensor& tensor) {
    return Tensor(device_, tensor.shape(), tensor.dtype());
  };
  RecordedStep step{{like(batch.inputs), like(batch.labels)}, Sequence(device_), {}};
  step.sequence.Record([&] {
    optimizer_.ClearGradients();
    const Tensor loss = Reshape(gradient_(step.batch).Detach(), {});
    optimizer_.Step();
    step.loss_sum = Tensor(device_, {}, loss.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
    Add(step.loss_sum, loss, step.loss_sum);
  });
  Fill(step.loss_sum, 0);
  return steps_.emplace_back(std::move(step));
}

const Batch& Trainer::Stage(const Batch& batch) {
  const Batch& staged = StepFor(batch).batch;
  CopyUnlessSame(staged.inputs, batch.inputs);
  CopyUnlessSame(staged.labels, batch.labels);
  return staged;
}

void Trainer::Step(const Batch& batch) {
  RecordedStep& step = StepFor(Stage(batch));
  ++step.runs;
  Submit(step.sequence, *device_);
}

double Trainer::TakeMeanLoss() {
  double sum = 0;
  double samples = 0;
  for (RecordedStep& step : steps_) {
    if (step.runs == 0) continue;
    const auto rows = static_cast<double>(step.batch.inputs.shape()[0]);
    samples += rows * static_cast<double>(std::exchange(step.runs, 0));
    const Tensor taken = Copy(Tensor(device_, {}, step.loss_sum.dtype()), step.loss_sum);
    Fill(step.loss_sum, 0);  // Before the read, which throws if a step failed.
    sum += rows * taken.Item<double>();
  }
  return samples > 0 ? sum / samples : NAN;
}

std::string Trainer::Describe(const Batch& batch) { return StepFor(batch).sequence.Describe(); }

}  // namespace cleat::nn
