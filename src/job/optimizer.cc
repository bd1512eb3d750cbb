#include "job/optimizer.h"

#include <algorithm>

#include "cleat/job.pb.h"

namespace cleat::internal::job {
namespace {

template <typename Kind, typename Options>
std::unique_ptr<nn::Optimizer> Make(const Config& config, nn::Layer& layers, Options options) {
  options.learning_rate = config.job().optimizer().learning_rate();
  options.weight_decay = config.job().optimizer().weight_decay();
  options.working_dtype = config.precision().working;
  return config.At("optimizer",
                   [&] { return std::make_unique<Kind>(layers.Parameters(), options); });
}

// A setting that the job leaves out keeps its default.
void Override(double& setting, bool is_given, double given) {
  if (is_given) setting = given;
}

}  // namespace

std::unique_ptr<nn::Optimizer> MakeOptimizer(const Config& config, nn::Layer& layers) {
  const Job::Optimizer& given = config.job().optimizer();
  if (given.has_sgd()) {
    return Make<nn::Sgd>(
        config, layers,
        nn::SgdOptions{.momentum = given.sgd().momentum(), .nesterov = given.sgd().nesterov()});
  }
  if (given.has_rmsprop()) {
    nn::RmsPropOptions options{.momentum = given.rmsprop().momentum()};
    Override(options.alpha, given.rmsprop().has_alpha(), given.rmsprop().alpha());
    Override(options.epsilon, given.rmsprop().has_epsilon(), given.rmsprop().epsilon());
    return Make<nn::RmsProp>(config, layers, options);
  }
  if (given.has_adagrad()) {
    nn::AdagradOptions options;
    Override(options.epsilon, given.adagrad().has_epsilon(), given.adagrad().epsilon());
    return Make<nn::Adagrad>(config, layers, options);
  }
  if (given.has_adadelta()) {
    nn::AdadeltaOptions options;
    Override(options.rho, given.adadelta().has_rho(), given.adadelta().rho());
    Override(options.epsilon, given.adadelta().has_epsilon(), given.adadelta().epsilon());
    return Make<nn::Adadelta>(config, layers, options);
  }
  const Job::Optimizer::Adam& adam = given.has_adamw() ? given.adamw() : given.adam();
  nn::AdamOptions options{.decoupled = given.has_adamw()};
  Override(options.beta1, adam.has_beta1(), adam.beta1());
  Override(options.beta2, adam.has_beta2(), adam.beta2());
  Override(options.epsilon, adam.has_epsilon(), adam.epsilon());
  return Make<nn::Adam>(config, layers, options);
}

nn::Schedule MakeSchedule(const Config& config, int64_t steps_per_epoch) {
  using Decay = nn::Schedule::Decay;
  const Job::Optimizer& given = config.job().optimizer();
  return {.peak = given.learning_rate(),
          .warmup_steps = given.warmup_steps(),
          .decay = given.schedule() == Job::Optimizer::COSINE ? Decay::kCosine
                   : given.schedule() == Job::Optimizer::STEP ? Decay::kStep
                                                              : Decay::kConstant,
          .steps = config.job().epochs() * steps_per_epoch,
          .period = std::max(given.step_epochs(), 1U) * steps_per_epoch,
          .factor = given.step_factor()};
}

}  // namespace cleat::internal::job
