#pragma once

#include <functional>
#include <list>
#include <string>

#include "cleat/nn/data.h"
#include "cleat/nn/optimizer.h"
#include "cleat/sequence.h"

namespace cleat::nn {

struct TrainerOptions {
  // A batch with more samples goes through the gradient function in parts of this size, whose
  // gradients accumulate into one update. That saves memory.
  std::optional<int64_t> part_size = std::nullopt;
  std::optional<double> clip_norm = std::nullopt;  // As ClipNorm.
};

// Runs training steps. It records one Sequence for each shape of batch, and replays it.
class Trainer {
 public:
  // Computes the mean loss of a batch that is on the device, calls Backward on it, and returns it.
  // It is called under Sequence::Record, once for each shape and part.
  using Gradient = std::function<Tensor(const Batch&)>;

  // `optimizer` must outlive the trainer.
  Trainer(std::shared_ptr<Device> device, Optimizer& optimizer, Gradient gradient,
          const TrainerOptions& options = {});

  // Submits one step; on OpenCL, without waiting. The batch may be anywhere, since it is copied.
  void Step(const Batch& batch);

  // Copies the batch into the tensors that steps of its shape read, and returns those. Step copies
  // nothing if it is given them.
  const Batch& Stage(const Batch& batch);

  // The mean loss per sample since the last call, or NaN if there was no step. Waits.
  double TakeMeanLoss();

  // The first step whose loss was not finite, counting from 1, if there has been one. Waits.
  std::optional<int64_t> FindDivergence() const;

  // Sequence::Describe, for the step that takes batches like this one.
  std::string Describe(const Batch& batch);

 private:
  struct RecordedStep {
    Batch batch;
    Sequence sequence;
    Tensor loss_sum;
    int64_t runs = 0;  // Since loss_sum was cleared.
  };

  RecordedStep& StepFor(const Batch& batch);
  Tensor Accumulate(const Batch& batch);

  std::shared_ptr<Device> device_;
  Optimizer& optimizer_;
  Gradient gradient_;
  TrainerOptions options_;
  Tensor is_sound_;
  Tensor sound_steps_;
  std::list<RecordedStep> steps_;
};

}  // namespace cleat::nn
