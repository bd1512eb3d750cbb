#include "job/evaluation.h"

#include "cleat/functions.h"

namespace cleat::internal::job {

void Evaluate(const Config& config, Model& model, nn::Loader& loader, Coordinator& coordinator,
              Epoch& epoch) {
  // Losses are added up in f32 on the device, but only so many before they go on in f64.
  constexpr int64_t kBatchesInSum = 1024;
  const bool has_accuracy = config.settings().task == Task::kClassification;
  const NoGradScope no_grad;
  model.SetTraining(false);
  const Tensor loss = Zeros(model.device(), {}, config.precision().weights);
  const Tensor correct = Zeros(model.device(), {}, DType::kI64);
  double earlier_losses = 0;
  loader.StartEpoch(0);
  coordinator.StartPhase();
  for (int64_t batches = 1; !coordinator.is_stopping(); ++batches) {
    const std::optional<nn::Batch> batch = loader.Next();
    if (!batch) break;
    coordinator.AfterStep(/*wants_checkpoint=*/false);
    if (batch->inputs.count() == 0) continue;
    const Tensor outputs = model.Forward(batch->inputs);
    Axpy(static_cast<double>(outputs.shape()[0]), model.Loss(outputs, batch->labels), loss);
    if (batches % kBatchesInSum == 0) {
      earlier_losses += loss.Item<double>();
      Fill(loss, 0);
    }
    if (!has_accuracy) continue;
    Add(correct, Sum(Equal(ArgMax(outputs, 1), Cast(Reshape(batch->labels, {-1}), DType::kI64))),
        correct);
  }
  model.SetTraining(true);
  const auto count = static_cast<double>(loader.samples());
  const double mean = SumOverRanks(earlier_losses + loss.Item<double>()) / count;
  epoch.test_loss = mean;
  if (!has_accuracy) return;
  const double accuracy = SumOverRanks(correct.Item<double>()) / count;
  epoch.test_accuracy = std::isnan(mean) ? mean : accuracy;  // Logits with a NaN name no class.
}

}  // namespace cleat::internal::job
