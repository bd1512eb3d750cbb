#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/os.h"
#include "cleat/cleat.h"
#include "cleat/nn/checkpoint.h"
#include "cleat/nn/trainer.h"
#include "digest.h"
#include "history.h"
#include "profile.h"
#include "progress.h"
#include "ranks.h"
#include "run_files.h"
#include "run_settings.h"
#include "samples.h"

namespace cleat::command {
namespace {

namespace os = internal::os;
using internal::Require;

constexpr int64_t kStretches = 200;  // Points of the training curve.
// A test's losses are added up in f32 on the device, but only so many before they go on in f64.
constexpr int64_t kBatchesInSum = 1024;

// Only rank 0 writes.
TrainOptions ForThisRank(TrainOptions options) {
  if (!IsLeader()) options.save = options.metrics = options.plot = "";
  return options;
}

class TrainingRun {
 public:
  TrainingRun(const JobFile& file, const CommonOptions& common, const TrainOptions& options)
      : file_(file),
        job_(file.job()),
        options_(options),
        json_(common.json),
        checkpoint_path_(CheckpointPath(job_, options)),
        lock_(ClaimFiles(file, common, options)),
        resumed_(FindCheckpoint(checkpoint_path_, options.resume)),
        profile_(IsLeader() ? common.profile : ""),
        device_(file.OpenDevice(common, dist::Rank(), ShareMachine)),
        samples_(Samples::ForTraining(file)),
        held_out_(samples_.HeldOut()),
        model_(file, device_, samples_.inputs.shape()),
        optimizer_(file.MakeOptimizer(model_.layers())),
        trainer_(device_, *optimizer_, [this](const nn::Batch& batch) { return Gradient(batch); },
                 {part_size(),
                  job_.optimizer().has_clip_norm() ? std::optional(job_.optimizer().clip_norm())
                                                   : std::nullopt,
                  ParallelOptionsOf(job_)}),
        settings_(job_, samples_.inputs.shape(), device_->spec().seed()) {
    const std::vector<nn::Parameter*> parameters = model_.layers().Parameters();
    file.At("layers", [&] {
      Require(
          std::ranges::any_of(parameters, [](auto* each) { return each->working.requires_grad(); }),
          "there is nothing to train: every layer is frozen");
    });
    samples_.Check(model_);
    if (held_out_) OpenTestSet(*held_out_);
    std::optional<nn::Checkpoint> given;
    if (!resumed_ && !options.weights.empty()) {
      StartFromWeights(model_.layers(), given.emplace(OpenDevice("cpu"), options.weights).weights(),
                       options.weights);
    }
    if (!checkpoint_path_.empty() || dist::WorldSize() > 1) settings_.AddData(samples_, held_out_);
    if (resumed_) Resume();
    JoinRanks(resumed_ ? resumed_ : given);
    given.reset();
    resumed_.reset();
    loader_ = samples_.MakeLoader(device_, step_size(), settings_.shuffle_seed(), share_);
    schedule_ = file.ScheduleFor(loader_->batches_per_epoch());
    CheckBatches();
    if (!options.metrics.empty()) history_.WriteTo(options.metrics);
  }

  void Run() {
    const DeviceInfo info = device_->info();
    if (!json_ && IsLeader()) Introduce(info);
    if (!checkpoint_path_.empty()) os::CatchStopSignals();
    Progress progress(job_.epochs(), loader_->samples(),
                      position_.epoch * loader_->samples() +
                          std::min(position_.batch * step_size(), loader_->samples()));
    while (position_.epoch < job_.epochs() && !meetings_.should_stop()) {
      TrainEpoch(progress);
      if (!checkpoint_path_.empty()) SaveCheckpoint();
      if (!options_.plot.empty()) DrawCurves(options_.plot, history_);
    }
    if (!IsLeader()) return;
    profile_.Collect(*device_, "train on " + info.name);
    profile_.Finish(json_);
    if (position_.epoch < job_.epochs()) {
      return PrintMessage(fmt::format("stopped after step {}; --resume goes on from {}",
                                      position_.step, checkpoint_path_));
    }
    if (!options_.plot.empty()) DrawCurves(options_.plot, history_);
    if (!options_.save.empty()) SaveWeights(model_.layers(), options_.save, position_.step);
    Summarise(info);
  }

 private:
  int64_t step_size() const { return int64_t{job_.batch_size()} * job_.optimizer().accumulate(); }

  // Of this rank's share of a step.
  std::optional<int64_t> part_size() const {
    const int64_t parts = job_.optimizer().accumulate();
    if (parts == 1) return std::nullopt;
    return std::max<int64_t>((share_.RowsOf(step_size()).second + parts - 1) / parts, 1);
  }

  bool has_accuracy() const { return file_.classifies() && !file_.learns_language(); }

  void OpenTestSet(const Samples& test) {
    const Shape shape = SampleShape(samples_.inputs.shape());
    Require(SampleShape(test.inputs.shape()) == shape,
            "{}: samples have shape {}, but those for training have {}", test.inputs_path.string(),
            SampleShape(test.inputs.shape()), shape);
    if (!file_.learns_language() || test.inputs_path != samples_.inputs_path) test.Check(model_);
    test_loader_ = test.MakeLoader(device_, job_.batch_size(), std::nullopt, share_);
  }

  // Why the model cannot train on one sample, as batch norm cannot on a vector; empty if it can.
  std::string ObjectionToLoneSample() {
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
      return rows > 0 && rows < 2 * internal::CeilDiv(rows, part_size().value_or(rows));
    };
    const int64_t full = std::min(step_size(), loader_->samples());
    file_.At("batch_size", [&] {
      Require(full >= dist::WorldSize() * share_.granule, "{} samples are too few for {} ranks",
              full, dist::WorldSize());
      if (!leaves_one(full) && !leaves_one(loader_->samples() % step_size())) return;
      const std::string objection = ObjectionToLoneSample();
      Require(objection.empty(), "it leaves a batch of one sample, so choose another. {}",
              objection);
    });
  }

  void Resume() {
    resumed_->Restore(model_.layers(), *optimizer_);
    position_ = resumed_->position();
    history_.Load(resumed_->extras());
    settings_.Resume(resumed_->extras().metadata, checkpoint_path_);
    if (IsLeader()) PrintMessage(fmt::format("resuming after step {}", position_.step));
    if (IsLeader() && std::pair(position_.epoch, position_.batch) >
                          std::pair<int64_t, int64_t>(job_.epochs(), 0)) {
      PrintMessage(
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
         {"whether it is given a checkpoint", checkpoint_path_.empty() ? "no" : "yes"}});
    RequireSameOnAllRanks(settings_.Described());
    // Backends draw slightly different first values.
    for (const auto& [name, tensor] : model_.layers().State()) dist::Broadcast(tensor);
    trainer_.Reconcile(model_.layers());
    SeparateRandomNumbers(*device_, resumed_ ? resumed_->extras() : Safetensors());
  }

  void Introduce(const DeviceInfo& info) const {
    PrintLine(fmt::format(
        "Training on {} ({}){} in {}: {}", info.name, info.spec,
        dist::WorldSize() > 1 ? fmt::format(" as the first of {} ranks,", dist::WorldSize()) : "",
        file_.precision().name,
        job_.optimizer().accumulate() > 1
            ? settings_.batching()
            : fmt::format("{} samples, batches of {}", loader_->samples(), job_.batch_size())));
  }

  Tensor Gradient(const nn::Batch& batch) {
    Tensor loss = model_.Loss(model_.Forward(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  }

  // Or as much of one as there is time for.
  void TrainEpoch(Progress& progress) {
    const Clock::time_point start = Clock::now();
    const int64_t stretch = std::max<int64_t>(schedule_.steps / kStretches, 1);
    const Job::Checkpoint& saving = job_.checkpoint();
    int64_t samples = 0;
    loader_->StartEpoch(position_.epoch, position_.batch);
    meetings_.ChangePace();
    while (!meetings_.should_stop()) {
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
      if (IsLeader() && progress.Advance(count)) progress.Show(ReadLoss());
      if (position_.step % stretch == 0) {
        ReadLoss();
        history_.EndStretch(
            position_.step,
            static_cast<double>(position_.step) / static_cast<double>(loader_->batches_per_epoch()),
            rate);
      }
      if (checkpoint_path_.empty()) continue;
      if (meetings_.AfterStep(SecondsSince(last_saved_) >= saving.every_seconds()) ||
          (saving.has_every_steps() && position_.step % saving.every_steps() == 0)) {
        SaveCheckpoint();
      }
    }
    ReadLoss();
    const double seconds = SecondsSince(start);
    seconds_ += seconds;
    trainer_.Reconcile(model_.layers());
    const Scores scores = Test();
    if (meetings_.should_stop()) return;
    position_ = {position_.step, position_.epoch + 1, 0};
    ReportEpoch(history_.EndEpoch(position_.step, position_.epoch, scores),
                static_cast<double>(samples) / seconds, seconds);
    ExplainScores(scores);
  }

  // Waits. Returns the mean since the last call that had any.
  double ReadLoss() {
    if (unread_ == 0) return loss_;
    loss_ = trainer_.TakeMeanLoss();
    if (!std::isfinite(loss_)) {
      internal::Fail<Error>(
          "the loss became {} at step {}; try a lower learning_rate, or clip_norm, and check the "
          "inputs for NaN",
          NameOfNonFinite(loss_),
          first_step_ + trainer_.FindDivergence().value_or(position_.step - first_step_));
    }
    history_.AddLoss(loss_, std::exchange(unread_, 0));
    return loss_;
  }

  Scores Test() {
    if (!test_loader_) return {};
    const NoGradScope no_grad;
    model_.SetTraining(false);
    const Tensor loss = Zeros(device_, {}, file_.precision().weights);
    const Tensor correct = Zeros(device_, {}, DType::kI64);
    double earlier_losses = 0;
    test_loader_->StartEpoch(0);
    meetings_.ChangePace();
    for (int64_t batches = 1; !meetings_.should_stop(); ++batches) {
      const std::optional<nn::Batch> batch = test_loader_->Next();
      if (!batch) break;
      if (!checkpoint_path_.empty()) meetings_.AfterStep(/*wants_checkpoint=*/false);
      if (batch->inputs.count() == 0) continue;
      const Tensor outputs = model_.Forward(batch->inputs);
      Axpy(static_cast<double>(outputs.shape()[0]), model_.Loss(outputs, batch->labels), loss);
      if (batches % kBatchesInSum == 0) {
        earlier_losses += loss.Item<double>();
        Fill(loss, 0);
      }
      if (!has_accuracy()) continue;
      Add(correct, Sum(Equal(ArgMax(outputs, 1), Cast(Reshape(batch->labels, {-1}), DType::kI64))),
          correct);
    }
    model_.SetTraining(true);
    const auto count = static_cast<double>(test_loader_->samples());
    const double mean = SumOverRanks(earlier_losses + loss.Item<double>()) / count;
    if (!has_accuracy()) return {mean};
    const double accuracy = SumOverRanks(correct.Item<double>()) / count;
    // Logits with a NaN name no class.
    return {mean, std::isnan(mean) ? mean : accuracy};
  }

  // Training goes on, since its own loss is finite.
  void ExplainScores(const Scores& test) {
    if (std::isfinite(test.loss.value_or(0)) || !IsLeader() || std::exchange(has_explained_, true))
      return;
    const std::string cause = held_out_->FindNonFinite();
    PrintMessage(fmt::format(
        "the {} loss is {} after epoch {}: {}", history_.held_out(), NameOfNonFinite(*test.loss),
        position_.epoch,
        cause.empty() ? "its samples are finite, so the layers overflow on them" : cause));
  }

  void SaveCheckpoint() {
    ReadLoss();
    trainer_.Reconcile(model_.layers());
    Safetensors extras{{}, settings_.metadata()};
    StoreRandomNumbers(*device_, extras);
    history_.Store(extras);
    if (IsLeader())
      nn::SaveCheckpoint(checkpoint_path_, model_.layers(), *optimizer_, position_, extras);
    last_saved_ = Clock::now();
  }

  std::string Described(const Scores& test) const {
    if (!test.loss) return "not tested";
    if (!std::isfinite(*test.loss))
      return fmt::format("{} loss {}", history_.held_out(), NameOfNonFinite(*test.loss));
    return test.accuracy ? fmt::format("test accuracy {:.2f}%", 100 * *test.accuracy)
                         : fmt::format("{} loss {:.4g}", history_.held_out(), *test.loss);
  }

  void ReportEpoch(const History::Point& point, double samples_per_second, double seconds) const {
    if (!IsLeader()) return;
    JsonObject row = history_.ToRow(point);
    row.emplace_back("samples_per_second", samples_per_second);
    if (json_) return PrintJson(row);
    PrintLine(fmt::format("epoch {}/{}  loss {:.4f}  {}  {:.0f} samples/s  {:.1f} s",
                          position_.epoch, job_.epochs(), point.loss, Described(point.test),
                          samples_per_second, seconds));
  }

  void Summarise(const DeviceInfo& info) const {
    History::Point last{0, 0, NAN};
    for (const History::Point& point : history_.points()) {
      if (History::IsEpoch(point)) last = point;
    }
    if (!json_) {
      return PrintLine(fmt::format("Done in {:.1f} s: loss {:.4f}, {}", seconds_, last.loss,
                                   Described(last.test)));
    }
    JsonObject row = {{"device", info.name},
                      {"precision", file_.precision().name},
                      {"ranks", int64_t{dist::WorldSize()}},
                      {"epochs", position_.epoch},
                      {"loss", last.loss},
                      {"seconds", seconds_}};
    history_.AddScores(last.test, row);
    PrintJson(row);
  }

  const JobFile& file_;
  const Job& job_;
  const TrainOptions& options_;
  const bool json_;
  const std::string checkpoint_path_;
  const std::unique_ptr<internal::FileLock> lock_;
  std::optional<nn::Checkpoint> resumed_;
  Profile profile_;
  const std::shared_ptr<Device> device_;
  const Samples samples_;
  const std::optional<Samples> held_out_;
  Model model_;
  const nn::Share share_ =
      OwnShareOf(job_, dist::WorldSize() > 1 && !ObjectionToLoneSample().empty() ? 2 : 1);
  const std::unique_ptr<nn::Optimizer> optimizer_;
  nn::Trainer trainer_;
  std::optional<nn::Loader> loader_;
  std::optional<nn::Loader> test_loader_;
  nn::Schedule schedule_;
  RunSettings settings_;
  Meetings meetings_{*device_};
  History history_{file_.held_out_name()};
  nn::Position position_;
  int64_t first_step_ = 0;
  int64_t unread_ = 0;  // Samples whose loss is still on the device.
  double loss_ = NAN;
  double rate_ = NAN;
  double seconds_ = 0;
  bool has_explained_ = false;
  Clock::time_point last_saved_ = Clock::now();
};

}  // namespace

void Train(const CommonOptions& common, const TrainOptions& options) {
  const JobFile file(options.job);
  RequireSameJob(file.job());
  const TrainOptions own = ForThisRank(options);
  TrainingRun(file, common, own).Run();
}

}  // namespace cleat::command
