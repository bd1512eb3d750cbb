#include "run_settings.h"

#include "digest.h"
#include "model.h"

namespace cleat::command {
namespace {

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
  return fmt::format("{:08x}", DigestOf(layers.SerializeAsString()));
}

}  // namespace

RunSettings::RunSettings(const Job& job, const Shape& inputs, uint64_t seed)
    : values_{{kShuffleSeed, std::to_string(seed)},
              {kBatching, fmt::format("{} samples in batches of {}, {} to a step", inputs[0],
                                      job.batch_size(), job.optimizer().accumulate())},
              {kSamples, fmt::format("samples of shape {}", SampleShape(inputs))},
              {kOptimizer, OptimizerName(job.optimizer())},
              {kLayers, DigestOfLayers(job)}} {}

void RunSettings::Resume(const std::map<std::string, std::string>& stored,
                         const std::string& path) {
  std::map<std::string, std::string> earlier = stored;
  earlier.insert(values_.begin(), values_.end());
  const auto require_same = [&](const char* key, const std::string& difference) {
    internal::Require(earlier[key] == values_[key],
                      "{}: is from a run with {}. To start from its weights, use --weights", path,
                      difference);
  };
  for (const char* key : {kSamples, kBatching, kOptimizer}) {
    require_same(key, fmt::format("{}, and this has {}", earlier[key], values_[key]));
  }
  require_same(kLayers, "other layers");
  values_ = earlier;
}

uint64_t RunSettings::shuffle_seed() const { return std::stoull(values_.at(kShuffleSeed)); }
const std::string& RunSettings::batching() const { return values_.at(kBatching); }

}  // namespace cleat::command
