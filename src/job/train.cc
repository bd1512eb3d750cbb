#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <numeric>

#include "base/arithmetic.h"
#include "cleat/job.pb.h"
#include "cleat/nn/checkpoint.h"
#include "cleat/nn/trainer.h"
#include "cleat/platform.h"
#include "job/device_choice.h"
#include "job/digest.h"
#include "job/evaluation.h"
#include "job/optimizer.h"
#include "job/reports/history.h"
#include "job/reports/trace.h"
#include "job/run_files.h"
#include "job/run_settings.h"

namespace cleat::internal::job {
namespace {

constexpr int64_t kCurvePoints = 200;

// Each rank's share of a batch, in proportion to the others'.
std::vector<double> SharesOf(const Job& job) {
  const auto& entries = job.parallel().ranks();
  std::vector shares(dist::WorldSize(), 1.0);
  for (int rank = 0; rank < dist::WorldSize() && !entries.empty(); ++rank) {
    const Job::Parallel::Rank& entry = entries[rank % entries.size()];
    if (entry.has_share()) shares[rank] = entry.share();
  }
  return shares;
}

nn::Share OwnShareOf(const Job& job, int64_t granule) {
  std::vector<double> ends = SharesOf(job);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return {IsRankZero() ? 0 : ends[dist::Rank() - 1] / ends.back(), ends[dist::Rank()] / ends.back(),
          granule};
}

nn::TrainerOptions TrainerOptionsOf(const Job& job, std::optional<int64_t> part_size) {
  return {
      part_size,
      job.optimizer().has_clip_norm() ? std::optional(job.optimizer().clip_norm()) : std::nullopt,
      {&dist::World(), SharesOf(job),
       job.parallel().bf16_gradients() ? std::optional(DType::kBF16) : std::nullopt}};
}

// One that fails does not keep the others from their turn. What is thrown then names every failure.
void AttemptAll(std::initializer_list<std::function<void()>> writes) {
  std::vector<std::string> causes;
  std::exception_ptr last;
  for (const std::function<void()>& write : writes) {
    try {
      write();
    } catch (const Error& error) {
      causes.emplace_back(error.what());
      last = std::current_exception();
    }
  }
  if (causes.size() == 1) std::rethrow_exception(last);
  Require<Error>(causes.empty(), "{}", fmt::join(causes, "; "));
}

class TrainingRun {
 public:
  TrainingRun(const Config& config, const TrainOptions& options, const TrainCallbacks& callbacks)
      : config_(config),
        job_(config.job()),
        callbacks_(callbacks),
        files_(config, options),
        trace_(files_.profile),
        resumed_(FindCheckpoint(options.resume)),
        device_(OpenOwnDevice()),
        samples_(Samples::ForTraining(config)),
        held_out_(samples_.HeldOut()),
        model_(config, device_, samples_.inputs.shape()),
        optimizer_(MakeOptimizer(config, model_.layers())),
        trainer_(
            device_, *optimizer_, [this](const nn::Batch& batch) { return Gradient(batch); },
            TrainerOptionsOf(job_, part_size())),
        settings_(job_, samples_.inputs.shape(), device_->spec().seed()) {
    const std::vector<nn::Parameter*> parameters = model_.layers().Parameters();
    config.At("layers", [&] {
      Require(
          std::ranges::any_of(parameters, [](auto* each) { return each->working.requires_grad(); }),
          "there is nothing to train: every layer is frozen");
    });
    samples_.Check(model_);
    if (held_out_) OpenTestSet(*held_out_);
    std::optional<nn::Checkpoint> given;
    if (!resumed_ && !options.weights.empty()) {
      given.emplace(OpenDevice("cpu"), files_.weights.Now());
      const std::vector missing =
          StartFromWeights(model_.layers(), given->weights(), options.weights);
      if (!missing.empty())
        Tell(fmt::format("not in {}, and so new: {}", options.weights, fmt::join(missing, ", ")));
    }
    if (keeps_checkpoint() || dist::WorldSize() > 1)
      settings_.AddData(samples_, held_out_, callbacks_);
    if (resumed_) Resume();
    JoinRanks(resumed_ ? resumed_ : given);
    given.reset();
    resumed_.reset();
    loader_ = samples_.MakeLoader(device_, step_size(), settings_.shuffle_seed(), share_);
    schedule_ = MakeSchedule(config, loader_->batches_per_epoch());
    CheckBatches();
    if (!files_.metrics.empty()) history_.WriteTo(files_.metrics);
  }

  TrainResult Run() {
    const DeviceInfo info = device_->info();
    if (callbacks_.on_start) callbacks_.on_start(info, loader_->samples());
    Coordinator coordinator(*device_, callbacks_.should_stop, keeps_checkpoint());
    ProgressMeter progress(callbacks_, job_.epochs(), loader_->samples(),
                           position_.epoch * loader_->samples() +
                               std::min(position_.batch * step_size(), loader_->samples()));
    bool has_trained = false;
    while (!is_finished() && !coordinator.is_stopping()) {
      TrainEpoch(coordinator, progress);
      has_trained = true;
      if (is_finished() || coordinator.is_stopping()) break;
      if (keeps_checkpoint()) SaveCheckpoint();
      UpdateReports();
    }
    TrainResult result{.finished = is_finished(),
                       .steps = position_.step,
                       .seconds = seconds_,
                       .epochs = history_.epochs(),
                       .curve = {history_.intervals().begin(), history_.intervals().end()},
                       .profile = {}};
    // The most precious goes first, in case the disk fills up.
    AttemptAll({[&] {
                  if (has_trained && keeps_checkpoint()) SaveCheckpoint();
                },
                [&] {
                  if (is_finished() && !files_.save.empty())
                    SaveWeights(model_.layers(), files_.save, position_.step);
                },
                [&] { history_.RequireWritten(); },
                [&] {
                  if (has_trained || is_finished()) DrawPlot();
                },
                [&] {
                  trace_.Collect(*device_, "train on " + info.name);
                  result.profile = trace_.Finish();
                }});
    if (!is_finished() && keeps_checkpoint()) {
      Tell(fmt::format("stopped after step {}; --resume goes on from {}", position_.step,
                       files_.checkpoint.name()));
    }
    return result;
  }

 private:
  bool is_finished() const { return position_.epoch >= job_.epochs(); }
  bool keeps_checkpoint() const { return !files_.checkpoint.empty(); }

  // A message that is the same on every rank.
  void Tell(const std::string& message) const {
    if (callbacks_.on_message && IsRankZero()) callbacks_.on_message(message);
  }

  std::optional<nn::Checkpoint> FindCheckpoint(bool resumes) const {
    const PinnedPath& file = files_.checkpoint;
    std::error_code ignored;
    if (std::filesystem::exists(file.absolute(), ignored)) {
      Require(resumes, "{} exists. Add --resume to go on from it, or remove it to start anew",
              file.name());
      return nn::Checkpoint(OpenDevice("cpu"), file.Now());
    }
    if (resumes) Tell(fmt::format("there is no {} yet, so this starts anew", file.name()));
    return std::nullopt;
  }

  std::shared_ptr<Device> OpenOwnDevice() const {
    return OpenDeviceOf(config_, dist::Rank(), [&](DeviceSpec& spec) {
      if (trace_.is_on()) spec.set_profiling(true);
      const std::optional<std::string> choice = ShareMachine(spec);
      if (choice && callbacks_.on_message) callbacks_.on_message(*choice);
    });
  }

  int64_t step_size() const { return int64_t{job_.batch_size()} * job_.optimizer().accumulate(); }

  // Of this rank's share of a step.
  std::optional<int64_t> part_size() const {
    const int64_t parts = job_.optimizer().accumulate();
    if (parts == 1) return std::nullopt;
    return std::max<int64_t>((share_.RowsOf(step_size()).second + parts - 1) / parts, 1);
  }

  void OpenTestSet(const Samples& test) {
    const Shape shape = SampleShape(samples_.inputs.shape());
    Require(SampleShape(test.inputs.shape()) == shape,
            "{}: samples have shape {}, but those for training have {}", test.inputs_path.string(),
            SampleShape(test.inputs.shape()), shape);
    if (!config_.learns_language() || test.inputs_path != samples_.inputs_path) test.Check(model_);
    test_loader_ = test.MakeLoader(device_, job_.batch_size(), std::nullopt, share_);
  }

  // Why the model cannot train on one sample, as batch norm cannot on a vector; empty if it can.
  std::string WhyNotOneSample() {
    Shape shape = samples_.inputs.shape();
    shape[0] = 1;
    try {
      Sequence(device_).Record(
          [&] { model_.Forward(Tensor(device_, shape, samples_.inputs.dtype())); });
    } catch (const InvalidArgument& error) {
      return error.what();
    }
    return "";
  }

  // An epoch would be lost before the last batch came to light.
  void CheckBatches() {
    const auto leaves_one = [&](int64_t batch_size) {
      const int64_t rows = share_.RowsOf(batch_size).second;
      return rows > 0 && rows < 2 * CeilDiv(rows, part_size().value_or(rows));
    };
    const int64_t full = std::min(step_size(), loader_->samples());
    config_.At("batch_size", [&] {
      Require(full >= dist::WorldSize() * share_.granule, "{} samples are too few for {} ranks",
              full, dist::WorldSize());
      if (!leaves_one(full) && !leaves_one(loader_->samples() % step_size())) return;
      const std::string why_not = WhyNotOneSample();
      Require(why_not.empty(), "it leaves a batch of one sample, so choose another. {}", why_not);
    });
  }

  void Resume() {
    resumed_->Restore(model_.layers(), *optimizer_);
    position_ = resumed_->position();
    history_.Load(resumed_->extras());
    settings_.Resume(resumed_->extras().metadata, files_.checkpoint.name());
    Tell(fmt::format("resuming after step {}", position_.step));
    if (std::pair(position_.epoch, position_.batch) >
        std::pair<int64_t, int64_t>(job_.epochs(), 0)) {
      Tell(
          fmt::format("that is past the end of epoch {}, so the results are those of the "
                      "checkpoint as it stands",
                      job_.epochs()));
    }
    first_step_ = position_.step;
  }

  void JoinRanks(const std::optional<nn::Checkpoint>& start) {
    if (dist::WorldSize() == 1) return;
    RequireSameOnAllRanks(
        {{"the checkpoint or weights that it starts from; each must see the file",
          start ? fmt::format("{} {}", position_.step, DigestOfWeights(start->weights())) : ""},
         {"whether it is given a checkpoint", keeps_checkpoint() ? "yes" : "no"}});
    RequireSameOnAllRanks(settings_.Described());
    // Backends draw slightly different first values.
    for (const auto& [name, tensor] : model_.layers().State()) dist::Broadcast(tensor);
    trainer_.Reconcile(model_.layers());
    SeparateRandomNumbers(*device_, resumed_ ? resumed_->extras() : Safetensors());
  }

  Tensor Gradient(const nn::Batch& batch) {
    Tensor loss = model_.Loss(model_.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  }

  // Or as much of one as there is time for.
  void TrainEpoch(Coordinator& coordinator, ProgressMeter& progress) {
    const Stopwatch stopwatch;
    const int64_t interval = std::max<int64_t>(schedule_.steps / kCurvePoints, 1);
    const Job::Checkpoint& saving = job_.checkpoint();
    int64_t samples = 0;
    loader_->StartEpoch(position_.epoch, position_.batch);
    coordinator.StartPhase();
    while (!coordinator.is_stopping()) {
      const std::optional<nn::Batch> batch = loader_->Next();
      if (!batch) break;
      const double rate = schedule_.RateAt(position_.step);
      if (std::exchange(rate_, rate) != rate) optimizer_->SetLearningRate(rate);
      trainer_.Step(*batch);
      const int64_t count =
          std::min(step_size(), loader_->samples() - position_.batch * step_size());
      ++position_.step;
      ++position_.batch;
      samples += count;
      unread_ += count;
      if (progress.Advance(count)) progress.Report(ReadLoss());
      if (position_.step % interval == 0) {
        ReadLoss();
        history_.EndInterval(
            position_.step,
            static_cast<double>(position_.step) / static_cast<double>(loader_->batches_per_epoch()),
            rate);
      }
      const bool is_due = coordinator.AfterStep(since_saved_.seconds() >= saving.every_seconds()) ||
                          (saving.has_every_steps() && position_.step % saving.every_steps() == 0);
      if (is_due && keeps_checkpoint()) SaveCheckpoint();
    }
    ReadLoss();
    const double seconds = stopwatch.seconds();
    seconds_ += seconds;
    trainer_.Reconcile(model_.layers());
    Epoch epoch{.number = position_.epoch + 1,
                .step = position_.step,
                .seconds = seconds,
                .samples_per_second = static_cast<double>(samples) / seconds};
    if (test_loader_) Evaluate(config_, model_, *test_loader_, coordinator, epoch);
    if (coordinator.is_stopping()) return;
    position_ = {position_.step, epoch.number, 0};
    epoch = history_.EndEpoch(epoch);
    if (callbacks_.on_epoch) callbacks_.on_epoch(epoch);
    ExplainTestLoss(epoch.test_loss.value_or(0));
  }

  // Waits. Returns the mean since the last call that had any.
  double ReadLoss() {
    if (unread_ == 0) return loss_;
    loss_ = trainer_.TakeMeanLoss();
    if (!std::isfinite(loss_)) {
      Fail<Error>(
          "the loss became {} at step {}; try a lower learning_rate, or clip_norm, and check the "
          "inputs for NaN",
          NameOfNonFinite(loss_),
          first_step_ + trainer_.FindDivergence().value_or(position_.step - first_step_));
    }
    history_.AddLoss(loss_, std::exchange(unread_, 0));
    return loss_;
  }

  // Training goes on, since its own loss is finite.
  void ExplainTestLoss(double loss) {
    if (std::isfinite(loss) || !IsRankZero() || std::exchange(has_explained_, true)) return;
    const std::string cause = held_out_->FindNonFinite();
    Tell(fmt::format(
        "the {} loss is {} after epoch {}: {}", history_.held_out(), NameOfNonFinite(loss),
        position_.epoch,
        cause.empty() ? "its samples are finite, so the layers overflow on them" : cause));
  }

  void SaveCheckpoint() {
    ReadLoss();
    trainer_.Reconcile(model_.layers());
    Safetensors extras{{}, settings_.metadata()};
    StoreRandomNumbers(*device_, extras);
    history_.Store(extras);
    if (IsRankZero()) {
      files_.checkpoint.Write([&](const std::filesystem::path& path) {
        nn::SaveCheckpoint(path, model_.layers(), *optimizer_, position_, extras);
      });
    }
    since_saved_.Restart();
  }

  void DrawPlot() const {
    if (files_.plot.empty()) return;
    files_.plot.Write([&](const std::filesystem::path& path) { DrawCurves(path, history_); });
  }

  // A report is not worth the weights, so one that fails makes the run fail only at its end.
  void UpdateReports() {
    try {
      AttemptAll({[&] { history_.RequireWritten(); }, [&] { DrawPlot(); }});
    } catch (const Error& error) {
      if (!std::exchange(has_told_of_report_, true))
        Tell(fmt::format("{}; training goes on", error.what()));
    }
  }

  const Config& config_;
  const Job& job_;
  const TrainCallbacks& callbacks_;
  const RunFiles files_;
  Trace trace_;
  std::optional<nn::Checkpoint> resumed_;
  const std::shared_ptr<Device> device_;
  const Samples samples_;
  const std::optional<Samples> held_out_;
  Model model_;
  const nn::Share share_ =
      OwnShareOf(job_, dist::WorldSize() > 1 && !WhyNotOneSample().empty() ? 2 : 1);
  const std::unique_ptr<nn::Optimizer> optimizer_;
  nn::Trainer trainer_;
  std::optional<nn::Loader> loader_;
  std::optional<nn::Loader> test_loader_;
  nn::Schedule schedule_;
  RunSettings settings_;
  History history_{config_.held_out_name()};
  nn::Position position_;
  int64_t first_step_ = 0;
  int64_t unread_ = 0;  // Samples whose loss is still on the device.
  double loss_ = NAN;
  double rate_ = NAN;
  double seconds_ = 0;
  bool has_explained_ = false;
  bool has_told_of_report_ = false;
  Stopwatch since_saved_;
};

}  // namespace

}  // namespace cleat::internal::job

namespace cleat::job {

TrainResult Train(const JobFile& job, const TrainOptions& options,
                  const TrainCallbacks& callbacks) {
  using namespace internal::job;
  RequireNotRecording("Train");
  RequireGradEnabled("Train");
  internal::Require(callbacks.progress_seconds >= 0,
                    "Train: progress_seconds must not be negative, got {}",
                    callbacks.progress_seconds);
  const Config& config = Config::Of(job);
  RequireSameJob(config.job());
  return TrainingRun(config, options, callbacks).Run();
}

}  // namespace cleat::job
