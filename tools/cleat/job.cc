#include "job.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cleat/nn/optimizer.h"
#include "device/spec.h"

namespace cleat::command {
namespace {

namespace fs = std::filesystem;
using internal::RequireField;

constexpr unsigned kJobVersion = 1;

constexpr unsigned kMostAccumulated = 1024;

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

bool NamesDevice(const DeviceSpec& spec) {
  return spec.backend_case() != DeviceSpec::BACKEND_NOT_SET;
}

// A job's spec may leave the choice of device open, and give only settings such as the seed.
void ValidateSpec(DeviceSpec spec, const internal::MessageOrigin& origin, const std::string& path) {
  if (!NamesDevice(spec)) spec.mutable_cpu();
  origin.Locate([&] { internal::ValidateSpec(spec); }, path + ".");
}

// Layers and optimizers check their own settings when they are made.
void Validate(const Job& job) {
  const auto require_positive = [](double value, std::string_view path) {
    RequireField(value > 0, path, "must be above 0, got {}", value);
  };
  internal::RequireKnownVersion("version", job.version(), kJobVersion);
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

template <typename Kind, typename Options>
std::unique_ptr<nn::Optimizer> Make(const JobFile& file, nn::Layer& layers, Options options) {
  options.learning_rate = file.job().optimizer().learning_rate();
  options.weight_decay = file.job().optimizer().weight_decay();
  options.working_dtype = file.precision().working;
  return file.At("optimizer", [&] { return std::make_unique<Kind>(layers.Parameters(), options); });
}

// A setting that the job leaves out keeps its default.
void Override(double& setting, bool is_given, double given) {
  if (is_given) setting = given;
}

}  // namespace

const Job::Parallel::Rank& SettingsOfRank(const Job& job, int rank) {
  const auto& ranks = job.parallel().ranks();
  return ranks.empty() ? Job::Parallel::Rank::default_instance() : ranks[rank % ranks.size()];
}

JobFile::JobFile(const JobOptions& options) {
  Job given;
  origin_ = internal::ReadMessageFile(options.job, given);
  job_ = Defaults(given);
  job_.MergeFrom(given);
  origin_.Locate([&] {
    Validate(job_);
    ValidateLanguage(given);
    RequireField(!given.data().has_train_inputs() ||
                     given.data().has_test_inputs() == given.data().has_test_labels(),
                 "data", "test_inputs and test_labels go together");
    // Said before the data is looked for, which an empty file would be blamed on.
    RequireField(job_.layers_size() > 0, "layers",
                 "there is nothing to train: the job has no layers");
  });

  ValidateSpec(job_.device(), origin_, "device");
  for (int i = 0; i < job_.parallel().ranks_size(); ++i) {
    ValidateSpec(job_.parallel().ranks(i).device(), origin_,
                 fmt::format("parallel.ranks[{}].device", i));
  }

  if (options.epochs) job_.set_epochs(*options.epochs);
  for (int value = Job::Precision_MIN; value <= Job::Precision_MAX; ++value) {
    const auto precision = static_cast<Job::Precision>(value);
    if (options.precision == internal::Lowercase(Job::Precision_Name(precision)))
      job_.set_precision(precision);
  }
  if (!job_.checkpoint().path().empty()) {
    job_.mutable_checkpoint()->set_path(fs::path(options.job).parent_path() /
                                        job_.checkpoint().path());
  }
  internal::ResolvePaths(*job_.mutable_device(), options.job);
  for (int i = 0; i < job_.parallel().ranks_size(); ++i)
    internal::ResolvePaths(*job_.mutable_parallel()->mutable_ranks(i)->mutable_device(),
                           options.job);
  data_folder_ = options.data.empty()
                     ? fs::path(options.job).parent_path() / job_.data().directory()
                     : fs::path(options.data);
}

std::shared_ptr<Device> JobFile::OpenDevice(const CommonOptions& common, int rank,
                                            void (*adjust)(DeviceSpec&)) const {
  internal::LocatedSpec located{job_.device(), origin_};
  std::string prefix = "device.";
  const auto merge = [&](const DeviceSpec& other) {
    if (NamesDevice(other)) located.spec.clear_backend();
    located.spec.MergeFrom(other);
  };
  const DeviceSpec& of_rank = SettingsOfRank(job_, rank).device();
  merge(of_rank);
  if (NamesDevice(of_rank))
    prefix = fmt::format("parallel.ranks[{}].device.", rank % job_.parallel().ranks_size());
  if (!NamesDevice(of_rank) && (!common.device.empty() || !NamesDevice(located.spec))) {
    const internal::LocatedSpec chosen = internal::ReadSpec(common.device);
    merge(chosen.spec);
    located.origin = chosen.origin;
    prefix = "";
  }
  if (!common.profile.empty()) located.spec.set_profiling(true);
  if (adjust != nullptr) adjust(located.spec);
  return precision().Open(located, prefix);
}

std::unique_ptr<nn::Optimizer> JobFile::MakeOptimizer(nn::Layer& layers) const {
  const Job::Optimizer& given = job_.optimizer();
  if (given.has_sgd()) {
    return Make<nn::Sgd>(
        *this, layers,
        nn::SgdOptions{.momentum = given.sgd().momentum(), .nesterov = given.sgd().nesterov()});
  }
  if (given.has_rmsprop()) {
    nn::RmsPropOptions options{.momentum = given.rmsprop().momentum()};
    Override(options.alpha, given.rmsprop().has_alpha(), given.rmsprop().alpha());
    Override(options.epsilon, given.rmsprop().has_epsilon(), given.rmsprop().epsilon());
    return Make<nn::RmsProp>(*this, layers, options);
  }
  if (given.has_adagrad()) {
    nn::AdagradOptions options;
    Override(options.epsilon, given.adagrad().has_epsilon(), given.adagrad().epsilon());
    return Make<nn::Adagrad>(*this, layers, options);
  }
  if (given.has_adadelta()) {
    nn::AdadeltaOptions options;
    Override(options.rho, given.adadelta().has_rho(), given.adadelta().rho());
    Override(options.epsilon, given.adadelta().has_epsilon(), given.adadelta().epsilon());
    return Make<nn::Adadelta>(*this, layers, options);
  }
  const Job::Optimizer::Adam& adam = given.has_adamw() ? given.adamw() : given.adam();
  nn::AdamOptions options{.decoupled = given.has_adamw()};
  Override(options.beta1, adam.has_beta1(), adam.beta1());
  Override(options.beta2, adam.has_beta2(), adam.beta2());
  Override(options.epsilon, adam.has_epsilon(), adam.epsilon());
  return Make<nn::Adam>(*this, layers, options);
}

nn::Schedule JobFile::ScheduleFor(int64_t steps_per_epoch) const {
  using Decay = nn::Schedule::Decay;
  const Job::Optimizer& given = job_.optimizer();
  return {.peak = given.learning_rate(),
          .warmup_steps = given.warmup_steps(),
          .decay = given.schedule() == Job::Optimizer::COSINE ? Decay::kCosine
                   : given.schedule() == Job::Optimizer::STEP ? Decay::kStep
                                                              : Decay::kConstant,
          .steps = job_.epochs() * steps_per_epoch,
          .period = std::max(given.step_epochs(), 1U) * steps_per_epoch,
          .factor = given.step_factor()};
}

}  // namespace cleat::command
