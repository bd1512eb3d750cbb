#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/os.h"
#include "cleat/cleat.h"
#include "cleat/nn/checkpoint.h"
#include "cleat/nn/trainer.h"
#include "history.h"
#include "profile.h"
#include "progress.h"
#include "run_files.h"
#include "samples.h"

namespace cleat::command {
namespace {

namespace os = internal::os;
using internal::Require;

constexpr int64_t kStretches = 200;  // Points of the training curve.
constexpr const char* kShuffleSeed = "shuffle_seed";
constexpr const char* kBatching = "batching";
constexpr const char* kSamples = "samples";
constexpr const char* kOptimizer = "optimizer";
constexpr const char* kLayers = "layers";

std::string OptimizerName(const Job::Optimizer& optimizer) {
  const auto* field = Job::Optimizer::descriptor()->FindFieldByNumber(optimizer.kind_case());
  return field != nullptr ? std::string(field->name()) : "adam";
}

// Layers may differ, and still have weights of the same names and shapes.
std::string DigestOfLayers(const Job& job) {
  Job layers;
  *layers.mutable_layers() = job.layers();
  const std::string bytes = layers.SerializeAsString();
  return fmt::format("{:08x}",
                     crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

class TrainingRun {
 public:
  TrainingRun(const JobFile& file, const CommonOptions& common, const TrainOptions& options)
      : file_(file),
        job_(file.job()),
        options_(options),
        json_(common.json),
        checkpoint_path_(CheckpointPath(job_, options)),
        resumed_(CheckFiles(file, common, options)),
        profile_(common.profile),
        device_(file.OpenDevice(common)),
        samples_(Samples::ForTraining(file)),
        model_(file, device_, samples_.inputs.shape()),
        optimizer_(file.MakeOptimizer(model_.layers())),
        trainer_(device_, *optimizer_, [this](const nn::Batch& batch) { return Gradient(batch); },
                 {job_.batch_size(), job_.optimizer().has_clip_norm()
                                         ? std::optional(job_.optimizer().clip_norm())
                                         : std::nullopt}) {
    const std::vector<nn::Parameter*> parameters = model_.layers().Parameters();
    file.At("layers", [&] {
      Require(
          std::ranges::any_of(parameters, [](auto* each) { return each->working.requires_grad(); }),
          "there is nothing to train: every layer is frozen");
    });
    samples_.Check(model_);
    if (const std::optional<Samples> test = Samples::ForTesting(file)) OpenTestSet(*test);
    settings_ = {
        {kShuffleSeed, std::to_string(device_->spec().seed())},
        {kBatching,
         fmt::format("{} samples in batches of {}, {} to a step", samples_.inputs.shape()[0],
                     job_.batch_size(), job_.optimizer().accumulate())},
        {kSamples, fmt::format("samples of shape {}", SampleShape(samples_.inputs.shape()))},
        {kOptimizer, OptimizerName(job_.optimizer())},
        {kLayers, DigestOfLayers(job_)}};
    if (resumed_) {
      Resume();
    } else if (!options.weights.empty()) {
      StartFromWeights(model_.layers(), options.weights);
    }
    loader_ = samples_.MakeLoader(device_, step_size(), std::stoull(settings_[kShuffleSeed]));
    schedule_ = file.ScheduleFor(loader_->batches_per_epoch());
    CheckLastBatch();
    if (!options.metrics.empty()) history_.WriteTo(options.metrics);
  }

  void Run() {
    const DeviceInfo info = device_->info();
    if (!json_) {
      PrintLine(fmt::format(
          "Training on {} ({}) in {}: {}", info.name, info.spec, file_.precision().name,
          job_.optimizer().accumulate() > 1
              ? settings_[kBatching]
              : fmt::format("{} samples, batches of {}", loader_->samples(), job_.batch_size())));
    }
    if (!checkpoint_path_.empty()) os::CatchStopSignals();
    Progress progress(job_.epochs(), loader_->samples(),
                      position_.epoch * loader_->samples() +
                          std::min(position_.batch * step_size(), loader_->samples()));
    while (position_.epoch < job_.epochs() && os::StopSignal() == 0) {
      TrainEpoch(progress);
      if (!checkpoint_path_.empty()) SaveCheckpoint();
      if (!options_.plot.empty()) DrawCurves(options_.plot, history_);
    }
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

  bool has_accuracy() const { return file_.classifies() && !file_.learns_language(); }

  void OpenTestSet(const Samples& test) {
    const Shape shape = SampleShape(samples_.inputs.shape());
    Require(SampleShape(test.inputs.shape()) == shape,
            "{}: samples have shape {}, but those for training have {}", test.inputs_path.string(),
            SampleShape(test.inputs.shape()), shape);
    if (!file_.learns_language() || test.inputs_path != samples_.inputs_path) test.Check(model_);
    test_loader_ = test.MakeLoader(device_, job_.batch_size(), std::nullopt);
  }

  // Batch norm refuses a lone vector, and an epoch would be lost before that came to light.
  void CheckLastBatch() {
    if (job_.batch_size() > 1 && loader_->samples() % job_.batch_size() != 1) return;
    Shape shape = samples_.inputs.shape();
    shape[0] = 1;
    file_.At("batch_size", [&] {
      try {
        Sequence(device_).Record([&] { model_.Forward(Tensor(device_, shape)); });
      } catch (const InvalidArgument& error) {
        internal::Fail("it leaves a batch of one sample, so choose another. {}", error.what());
      }
    });
  }

  void Resume() {
    resumed_->Restore(model_.layers(), *optimizer_);
    position_ = resumed_->position();
    history_.Load(resumed_->extras());
    std::map<std::string, std::string> stored = resumed_->extras().metadata;
    stored.insert(settings_.begin(), settings_.end());
    const auto require_same = [&](const char* key, const std::string& difference) {
      Require(stored[key] == settings_[key],
              "{}: is from a run with {}. To start from its weights, use --weights",
              checkpoint_path_, difference);
    };
    for (const char* key : {kSamples, kBatching, kOptimizer}) {
      require_same(key, fmt::format("{}, and this has {}", stored[key], settings_[key]));
    }
    require_same(kLayers, "other layers");
    settings_ = stored;
    resumed_.reset();
    PrintMessage(fmt::format("resuming after step {}", position_.step));
    first_step_ = position_.step;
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
    while (os::StopSignal() == 0) {
      const std::optional<nn::Batch> batch = loader_->Next();
      if (!batch) break;
      const double rate = schedule_.RateAt(position_.step);
      if (std::exchange(rate_, rate) != rate) optimizer_->SetLearningRate(rate);
      trainer_.Step(*batch);
      ++position_.step;
      ++position_.batch;
      const int64_t count = batch->inputs.shape()[0];
      samples += count;
      unread_ += count;
      if (progress.Advance(count)) progress.Show(ReadLoss());
      if (position_.step % stretch == 0) {
        ReadLoss();
        history_.EndStretch(
            position_.step,
            static_cast<double>(position_.step) / static_cast<double>(loader_->batches_per_epoch()),
            rate);
      }
      const bool is_due = SecondsSince(last_saved_) >= saving.every_seconds() ||
                          (saving.has_every_steps() && position_.step % saving.every_steps() == 0);
      if (is_due && !checkpoint_path_.empty()) SaveCheckpoint();
    }
    ReadLoss();
    const double seconds = SecondsSince(start);
    seconds_ += seconds;
    const Scores scores = Test();
    if (os::StopSignal() != 0) return;
    position_ = {position_.step, position_.epoch + 1, 0};
    ReportEpoch(history_.EndEpoch(position_.step, position_.epoch, scores),
                static_cast<double>(samples) / seconds, seconds);
  }

  // Waits. Returns the mean since the last call that had any.
  double ReadLoss() {
    if (unread_ == 0) return loss_;
    loss_ = trainer_.TakeMeanLoss();
    if (!std::isfinite(loss_)) {
      internal::Fail<Error>(
          "the loss became {} at step {}; try a lower learning_rate, or clip_norm, and check the "
          "inputs for NaN",
          std::isnan(loss_) ? "NaN" : "infinite",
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
    test_loader_->StartEpoch(0);
    while (os::StopSignal() == 0) {
      const std::optional<nn::Batch> batch = test_loader_->Next();
      if (!batch) break;
      const Tensor outputs = model_.Forward(batch->inputs);
      Axpy(static_cast<double>(outputs.shape()[0]), model_.Loss(outputs, batch->labels), loss);
      if (!has_accuracy()) continue;
      Add(correct, Sum(Equal(ArgMax(outputs, 1), Cast(Reshape(batch->labels, {-1}), DType::kI64))),
          correct);
    }
    model_.SetTraining(true);
    const auto count = static_cast<double>(test_loader_->samples());
    return {loss.Item<double>() / count, has_accuracy() ? correct.Item<double>() / count : NAN};
  }

  void SaveCheckpoint() {
    ReadLoss();
    Safetensors extras{{}, settings_};
    history_.Store(extras);
    nn::SaveCheckpoint(checkpoint_path_, model_.layers(), *optimizer_, position_, extras);
    last_saved_ = Clock::now();
  }

  std::string Described(const Scores& test) const {
    if (!std::isnan(test.accuracy))
      return fmt::format("test accuracy {:.2f}%", 100 * test.accuracy);
    return std::isnan(test.loss) ? "not tested"
                                 : fmt::format("{} loss {:.4g}", history_.held_out(), test.loss);
  }

  void ReportEpoch(const History::Point& point, double samples_per_second, double seconds) const {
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
                      {"epochs", position_.epoch},
                      {"loss", last.loss},
                      {"seconds", seconds_}};
    if (test_loader_) row.emplace_back(history_.held_out() + "_loss", last.test.loss);
    if (test_loader_ && has_accuracy()) row.emplace_back("test_accuracy", last.test.accuracy);
    PrintJson(row);
  }

  const JobFile& file_;
  const Job& job_;
  const TrainOptions& options_;
  const bool json_;
  const std::string checkpoint_path_;
  std::optional<nn::Checkpoint> resumed_;
  Profile profile_;
  const std::shared_ptr<Device> device_;
  const Samples samples_;
  Model model_;
  const std::unique_ptr<nn::Optimizer> optimizer_;
  nn::Trainer trainer_;
  std::optional<nn::Loader> loader_;
  std::optional<nn::Loader> test_loader_;
  nn::Schedule schedule_;
  std::map<std::string, std::string> settings_;  // What a resumed run must share.
  History history_{file_.held_out_name()};
  nn::Position position_;
  int64_t first_step_ = 0;
  int64_t unread_ = 0;  // Samples whose loss is still on the device.
  double loss_ = NAN;
  double rate_ = NAN;
  double seconds_ = 0;
  Clock::time_point last_saved_ = Clock::now();
};

}  // namespace

void Train(const CommonOptions& common, const TrainOptions& options) {
  const JobFile file(options.job);
  TrainingRun(file, common, options).Run();
}

}  // namespace cleat::command
