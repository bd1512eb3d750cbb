#include "cleat/nn/trainer.h"

#include <cmath>
#include <utility>

#include "replicas.h"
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

double Ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

// The first element. It leaves zeros there.
Tensor TakeFrom(const Tensor& sums) {
  Tensor taken = Copy(Tensor(sums.device(), {1}, sums.dtype()), Slice(sums, 0, 0, 1));
  Fill(sums, 0);
  return taken;
}

}  // namespace

Trainer::Trainer(std::shared_ptr<Device> device, Optimizer& optimizer, Gradient gradient,
                 const TrainerOptions& options)
    : device_(std::move(device)),
      optimizer_(optimizer),
      gradient_(std::move(gradient)),
      options_(options) {
  Require(device_ && gradient_, "Trainer: the device or the gradient function is null");
  Require(options.part_size.value_or(1) >= 1 && options.clip_norm.value_or(1) > 0,
          "Trainer: part_size and clip_norm must be positive");
  const int64_t slots = optimizer.steps_.count();
  const Tensor both = Zeros(device_, {2 * slots}, DType::kI64);  // One argument for a launch.
  is_sound_ = Fill(Slice(both, 0, 0, slots), 1);
  sound_steps_ = Slice(both, 0, slots, 2 * slots);
  if (options.parallel.group != nullptr && options.parallel.group->size() > 1) {
    replicas_ = std::make_shared<Replicas>(optimizer, options.parallel);
  }
}

void Trainer::ScaleGradients(int64_t numerator, int64_t denominator) {
  if (numerator == denominator) return;
  for (const Tensor& gradients : optimizer_.Gradients())
    Scale(Ratio(numerator, denominator), gradients);
}

LocalResult Trainer::Accumulate(const Batch& batch) {
  const auto loss_of = [&](const Batch& part) { return Reshape(gradient_(part).Detach(), {}); };
  const int64_t rows = batch.inputs.shape()[0];
  if (rows == 0 && replicas_) return {Zeros(device_, {}), 0, 0};
  const int64_t size = options_.part_size.value_or(rows);
  if (rows <= size) return {loss_of(batch), rows, rows};
  Require(batch.labels.rank() >= 1 && batch.labels.shape()[0] == rows,
          "Trainer: to split a batch, it needs a row of labels for each sample");
  // Parts are as equal as they can be, so that batch norm gets no scrap.
  const int64_t parts = (rows + size - 1) / size;
  // Each part adds the gradient of its own mean, so the sum is kept in units of the latest part.
  Tensor loss;
  int64_t count = rows / parts;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = rows * part / parts;
    const int64_t earlier = std::exchange(count, rows * (part + 1) / parts - first);
    ScaleGradients(earlier, count);
    const Tensor more = loss_of({Slice(batch.inputs, 0, first, first + count),
                                 Slice(batch.labels, 0, first, first + count)}) *
                        Ratio(count, rows);
    loss = loss.defined() ? loss + more : more;
  }
  return {loss, rows, count};
}

void Trainer::Tally(const RecordedStep& step, const Tensor& loss, const Operand& weight,
                    const Tensor& is_clear) {
  const Tensor counted = Where(is_clear, Cast(loss, step.loss_sum.dtype()), 0);
  Add(step.loss_sum, Multiply(counted, weight), step.loss_sum);
  Add(step.weight_sum, Multiply(Cast(is_clear, DType::kI64), weight), step.weight_sum);
  Add(sound_steps_, LogicalAnd(is_sound_, IsFinite(counted), is_sound_), sound_steps_);
}

void Trainer::RecordStep(RecordedStep& step) {
  Sequence sequence(device_);
  sequence.Record([&] {
    optimizer_.ClearGrad();
    const LocalResult local = Accumulate(step.batch);
    if (replicas_) {
      const auto [loss, samples, is_clear] = replicas_->Step(local, options_.clip_norm);
      return Tally(step, loss, Cast(samples, DType::kI64), is_clear);
    }
    optimizer_.faults_->Check();  // First, so that scaling and clipping are fused with the update.
    const Tensor& is_clear = optimizer_.faults_->is_clear();
    Tally(step, local.loss, 1, is_clear);
    ScaleGradients(local.gradient_unit, local.samples);
    if (options_.clip_norm) ClipNorm(optimizer_.Gradients(), *options_.clip_norm);
    const std::vector pieces = optimizer_.WholePieces();
    optimizer_.Apply(pieces, pieces, is_clear);
  });
  step.sequence = std::move(sequence);
}

Trainer::RecordedStep& Trainer::StepFor(const Batch& batch) {
  for (RecordedStep& step : steps_) {
    if (AreAlike(step.batch.inputs, batch.inputs) && AreAlike(step.batch.labels, batch.labels)) {
      if (step.sequence.IsStale()) RecordStep(step);
      return step;
    }
  }
  Require(batch.inputs.rank() >= 1, "Trainer: the inputs need a batch axis");
  const auto like = [&](const Tensor& tensor) {
    return Tensor(device_, tensor.shape(), tensor.dtype());
  };
  const Shape& slots = is_sound_.shape();
  const Tensor sums = Zeros(device_, {2 * slots[0]}, DType::kI64);  // One argument for a launch.
  const DType wide = optimizer_.learning_rate().dtype();
  RecordedStep step{{like(batch.inputs), like(batch.labels)},
                    Sequence(device_),
                    Tensor::OverBlock(device_, sums.block(), slots, wide),
                    Slice(sums, 0, slots[0], 2 * slots[0])};
  RecordStep(step);
  return steps_.emplace_back(std::move(step));
}

const Batch& Trainer::Stage(const Batch& batch) {
  const Batch& staged = StepFor(batch).batch;
  CopyUnlessSame(staged.inputs, batch.inputs);
  CopyUnlessSame(staged.labels, batch.labels);
  return staged;
}

void Trainer::Step(const Batch& batch) { Submit(StepFor(Stage(batch)).sequence, *device_); }

void Trainer::Reconcile(const Layer& model) {
  if (replicas_) replicas_->Reconcile(model);
}

double Trainer::TakeMeanLoss() {
  double sum = 0;
  double samples = 0;
  for (const RecordedStep& step : steps_) {
    // A lone rank's steps of one shape all have as many samples.
    const auto unit = static_cast<double>(replicas_ ? 1 : step.batch.inputs.shape()[0]);
    // Both are cleared before the read, which throws if a step failed.
    const Tensor losses = TakeFrom(step.loss_sum);
    samples += unit * TakeFrom(step.weight_sum).Item<double>();
    sum += unit * losses.Item<double>();
  }
  return samples > 0 ? sum / samples : NAN;
}

std::optional<int64_t> Trainer::FindDivergence() const {
  if (is_sound_.ToVector<bool>()[0]) return std::nullopt;
  return sound_steps_.ToVector<int64_t>()[0] + 1;
}

std::string Trainer::Describe(const Batch& batch) { return StepFor(batch).sequence.Describe(); }

}  // namespace cleat::nn
