#pragma once

#include <functional>
#include <list>
#include <string>

#include "cleat/group.h"
#include "cleat/nn/data.h"
#include "cleat/nn/optimizer.h"
#include "cleat/sequence.h"

namespace cleat::nn {

class Replicas;
struct LocalResult;

// For ranks that each have the same model, and a part of each batch. They step together, and the
// update is that of the whole batch. A part may be empty. A parameter that is not frozen, and gets
// no gradient, gets zeros. Start them from the same weights, by one seed, file or Broadcast.
struct ParallelOptions {
  Group* group = nullptr;  // Must outlive the trainer.
  // For each rank, how much of the optimizer's work it does, whatever its part of the batch. By
  // default, as much as any other.
  std::vector<double> shares = {};
  std::optional<DType> gradient_dtype = std::nullopt;  // In which they travel. Sums are wide.
};

struct TrainerOptions {
  // A batch with more samples goes through the gradient function in even parts of at most this
  // size, whose gradients accumulate into one update. That saves memory.
  std::optional<int64_t> part_size = std::nullopt;
  std::optional<double> clip_norm = std::nullopt;  // As ClipNorm.
  ParallelOptions parallel = {};
};

// Runs training steps. It records one Sequence for each shape of batch, replays it, and keeps it
// and its memory, so pad batches to a few shapes. It records a step again once that is stale, as
// after SetTraining or SetFrozen. Each step begins by clearing the gradients. One that meets a
// label or index out of range, on any rank, updates nothing.
class Trainer {
 public:
  // Computes the mean loss of a batch that is on the device, calls Backward on it, and returns it.
  // It is called under Sequence::Record, once for each shape and part unless that goes stale.
  using Gradient = std::function<Tensor(const Batch&)>;

  // `optimizer` must outlive the trainer.
  Trainer(std::shared_ptr<Device> device, Optimizer& optimizer, Gradient gradient,
          const TrainerOptions& options = {});

  // Submits one step; on OpenCL, without waiting. The batch may be anywhere, since it is copied.
  void Step(const Batch& batch);

  // Copies the batch into the tensors that steps of its shape read, and returns those. Step copies
  // nothing if it is given them.
  const Batch& Stage(const Batch& batch);

  // With several ranks, each updates a part of the parameters, and passes on only what layers
  // compute with. This makes the states of the model and the optimizer whole, and the same on every
  // rank; running statistics become those of the first rank with the largest share. All ranks call
  // it before they save or test the model.
  void Reconcile(const Layer& model);

  // The mean loss per sample, of all ranks, since the last call, or NaN if no step made an update.
  // Waits.
  double TakeMeanLoss();

  // The first step that made an update from a loss that was not finite, counting from 1, if there
  // has been one. Waits.
  std::optional<int64_t> FindDivergence() const;

  // Sequence::Describe, for the step that takes batches like this one.
  std::string Describe(const Batch& batch);

 private:
  struct RecordedStep {
    Batch batch;
    Sequence sequence;
    Tensor loss_sum;  // These two since TakeMeanLoss.
    Tensor weight_sum;
  };

  RecordedStep& StepFor(const Batch& batch);
  LocalResult Accumulate(const Batch& batch);
  void RecordStep(RecordedStep& step);
  void Tally(const RecordedStep& step, const Tensor& loss, const Operand& weight,
             const Tensor& is_clear);
  void ScaleGradients(int64_t numerator, int64_t denominator);

  std::shared_ptr<Device> device_;
  Optimizer& optimizer_;
  Gradient gradient_;
  TrainerOptions options_;
  std::shared_ptr<Replicas> replicas_;  // Null for a lone rank.
  // These, and a step's sums, have the same number for each of the optimizer's parameters, so that
  // they are updated in the launch that counts its steps.
  Tensor is_sound_;
  Tensor sound_steps_;
  std::list<RecordedStep> steps_;
};

}  // namespace cleat::nn
