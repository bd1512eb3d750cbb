#include "job/config.h"

#include <algorithm>

#include "cleat/job.pb.h"
#include "cleat/platform.h"
#include "cleat/sequence.h"
#include "cleat/thread_context.h"

namespace cleat::internal::job {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kJobVersion = 1;

constexpr unsigned kMostAccumulated = 1024;
constexpr int64_t kMostEpochs = 1'000'000'000;

Job Defaults(const Job& given) {
  Job job;
  job.set_batch_size(128);
  job.set_epochs(1);
  job.mutable_checkpoint()->set_every_seconds(60);
  Job::Data& data = *job.mutable_data();
  data.set_train_inputs("train-images-idx3-ubyte");
  data.set_train_labels("train-labels-idx1-ubyte");
  if (!given.data().has_train_inputs() || given.data().has_test_inputs() ||
      given.data().has_test_labels()) {
    data.set_test_inputs("t10k-images-idx3-ubyte");
    data.set_test_labels("t10k-labels-idx1-ubyte");
  }
  data.set_divide_by(1);
  data.set_validation_fraction(0.1);
  const Job::Optimizer& chosen = given.optimizer();
  Job::Optimizer& optimizer = *job.mutable_optimizer();
  optimizer.set_learning_rate(chosen.has_adadelta()                          ? 1
                              : chosen.has_rmsprop() || chosen.has_adagrad() ? 1e-2
                                                                             : 1e-3);
  optimizer.set_weight_decay(chosen.has_adamw() ? 0.01 : 0);
  optimizer.set_step_factor(0.1);
  optimizer.set_accumulate(1);
  return job;
}

void ValidateLanguage(const Job& given) {
  const Job::Data& data = given.data();
  if (data.language_case() == Job::Data::LANGUAGE_NOT_SET) {
    return RequireField(!data.has_context() && !data.has_token_bytes() &&
                            data.held_out_case() == Job::Data::HELD_OUT_NOT_SET,
                        "data", "context, token_bytes and validation need `text` or `tokens`");
  }
  RequireField(!data.has_train_inputs() && !data.has_train_labels() && !data.has_test_inputs() &&
                   !data.has_test_labels(),
               "data", "`text` and `tokens` take the place of inputs and labels");
  RequireField(data.context() > 0, "data", "needs a context: the number of tokens in a sample");
  RequireField(!data.has_token_bytes() || data.has_tokens(), "data.token_bytes", "is for `tokens`");
  RequireField(data.validation_fraction() >= 0 && data.validation_fraction() < 1,
               "data.validation_fraction", "must be in [0, 1), got {}", data.validation_fraction());
  RequireField(given.loss() == Job::CROSS_ENTROPY, "loss",
               "for text or tokens it is CROSS_ENTROPY");
}

// Layers and optimizers check their own settings when they are made.
void Validate(const Job& job) {
  const auto require_positive = [](double value, std::string_view path) {
    RequireField(value > 0, path, "must be above 0, got {}", value);
  };
  RequireKnownVersion("version", job.version(), kJobVersion);
  require_positive(job.batch_size(), "batch_size");
  require_positive(job.epochs(), "epochs");
  require_positive(job.data().divide_by(), "data.divide_by");
  for (const double value : job.data().deviation()) require_positive(value, "data.deviation[0]");
  require_positive(job.checkpoint().every_seconds(), "checkpoint.every_seconds");
  if (job.checkpoint().has_every_steps())
    require_positive(job.checkpoint().every_steps(), "checkpoint.every_steps");
  for (int i = 0; i < job.parallel().ranks_size(); ++i) {
    const Job::Parallel::Rank& rank = job.parallel().ranks(i);
    RequireField(!rank.has_share() || (rank.share() > 0 && rank.share() <= 1e9),
                 fmt::format("parallel.ranks[{}].share", i),
                 "must be above 0, and at most 1e9; got {}", rank.share());
  }
  const Job::Optimizer& optimizer = job.optimizer();
  require_positive(optimizer.learning_rate(), "optimizer.learning_rate");
  require_positive(optimizer.step_factor(), "optimizer.step_factor");
  if (optimizer.has_clip_norm()) require_positive(optimizer.clip_norm(), "optimizer.clip_norm");
  RequireField(optimizer.accumulate() >= 1 && optimizer.accumulate() <= kMostAccumulated,
               "optimizer.accumulate", "must be from 1 to {}, got {}", kMostAccumulated,
               optimizer.accumulate());
  RequireField((optimizer.schedule() == Job::Optimizer::STEP) == (optimizer.step_epochs() > 0),
               "optimizer", "`schedule: STEP` and a step_epochs above 0 go together");
}

Task TaskOf(const Job& job) {
  if (job.data().has_text()) return Task::kText;
  if (job.data().has_tokens()) return Task::kTokens;
  return job.loss() == Job::CROSS_ENTROPY ? Task::kClassification : Task::kRegression;
}

void ApplyOverrides(const Overrides& overrides, Job& job) {
  if (overrides.epochs) {
    Require(*overrides.epochs >= 1 && *overrides.epochs <= kMostEpochs,
            "--epochs must be from 1 to {}, got {}", kMostEpochs, *overrides.epochs);
    job.set_epochs(*overrides.epochs);
  }
  if (overrides.precision.empty()) return;
  const std::vector<std::string> names = Precision::Names();
  const auto found = std::ranges::find(names, Precision(overrides.precision).name);
  job.set_precision(static_cast<Job::Precision>(found - names.begin()));
}

}  // namespace

Config::Config(const fs::path& path, const Overrides& overrides)
    : path_(path), device_override_(overrides.device) {
  std::error_code ignored;
  if (fs::is_regular_file(device_override_, ignored)) spec_file_ = PinnedPath(device_override_);
  Job given;
  origin_ = ReadMessageFile(path, given);
  job_ = std::make_shared<Job>(Defaults(given));
  Job& job = *job_;
  job.MergeFrom(given);
  origin_.Locate([&] {
    Validate(job);
    ValidateLanguage(given);
    RequireField(!given.data().has_train_inputs() ||
                     given.data().has_test_inputs() == given.data().has_test_labels(),
                 "data", "test_inputs and test_labels go together");
    // Said before the data is looked for, which an empty file would be blamed on.
    RequireField(job.layers_size() > 0, "layers",
                 "there is nothing to train: the job has no layers");
  });
  origin_.Locate([&] { ResolveSpec(*job.mutable_device(), path); }, "device.");
  for (int i = 0; i < job.parallel().ranks_size(); ++i) {
    DeviceSpec& spec = *job.mutable_parallel()->mutable_ranks(i)->mutable_device();
    origin_.Locate([&] { ResolveSpec(spec, path); }, fmt::format("parallel.ranks[{}].device.", i));
  }
  ApplyOverrides(overrides, job);

  const fs::path folder = path.parent_path();
  data_folder_ = PinnedPath(
      (overrides.data.empty() ? folder / job.data().directory() : fs::path(overrides.data)) / ".");
  settings_ = {.task = TaskOf(job),
               .precision = Precision::Names().at(job.precision()),
               .epochs = job.epochs(),
               .batch_size = job.batch_size(),
               .accumulate = job.optimizer().accumulate(),
               .context = job.data().context(),
               .checkpoint = overrides.checkpoint};
  if (overrides.checkpoint.empty() && !job.checkpoint().path().empty())
    settings_.checkpoint = folder / job.checkpoint().path();
  checkpoint_ = PinnedPath(settings_.checkpoint);
}

std::string Config::device_override() const {
  return spec_file_.empty() ? device_override_ : spec_file_.Now();
}

fs::path Config::data_folder() const { return fs::path(data_folder_.Now()).parent_path(); }

std::vector<std::string> Config::InputFiles() const {
  std::vector files = {path_.Now(), device_override()};
  const Job::Data& data = job_->data();
  for (const std::string& name :
       {data.train_inputs(), data.train_labels(), data.test_inputs(), data.test_labels(),
        data.text(), data.tokens(), data.validation()}) {
    if (!name.empty()) files.push_back(data_folder() / name);
  }
  return files;
}

void RequireNotRecording(std::string_view function) {
  Require(!Sequence::IsRecording(), "{}: not possible while a Sequence is being recorded",
          function);
}

void RequireGradEnabled(std::string_view function) {
  Require(ThreadContext::Current().is_grad_enabled,
          "{}: needs gradients, which a NoGradScope or no_grad has turned off", function);
}

}  // namespace cleat::internal::job

namespace cleat::job {

JobFile::JobFile(const std::filesystem::path& path, const Overrides& overrides)
    : config_(std::make_shared<internal::job::Config>(path, overrides)) {}

const Settings& JobFile::settings() const { return config_->settings(); }

}  // namespace cleat::job
