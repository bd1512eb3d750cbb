#include "job/run_settings.h"

#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>

#include "cleat/job.pb.h"
#include "job/digest.h"
#include "job/ranks.h"

namespace cleat::internal::job {
namespace {

constexpr const char* kShuffleSeed = "shuffle_seed";
constexpr const char* kBatching = "batching";
constexpr const char* kSamples = "samples";
constexpr const char* kScaling = "scaling";
constexpr const char* kLoss = "loss";
constexpr const char* kOptimizer = "optimizer";
constexpr const char* kLayers = "layers";
constexpr const char* kTrainingData = "training_data";
constexpr const char* kHeldOutData = "held_out_data";

struct Setting {
  const char* key;
  const char* name;
  const char* difference = nullptr;  // If its values, being digests, would tell a person nothing.
};

constexpr std::array kSettings = {
    Setting{kSamples, "the shape of its samples"},
    Setting{kBatching, "its number of samples or batches"},
    Setting{kScaling, "the scaling of its inputs"},
    Setting{kLoss, "its loss"},
    Setting{kOptimizer, "its optimizer"},
    Setting{kLayers, "its layers", "other layers"},
    Setting{kTrainingData, "the training data", "other training data"},
    Setting{kHeldOutData, "the data that is held out", "other data for its test or validation"}};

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

// Lists that mean the same give the same text.
std::string PerChannel(const google::protobuf::RepeatedField<double>& numbers, double otherwise) {
  const double first = numbers.empty() ? otherwise : numbers[0];
  if (std::ranges::count(numbers, first) == numbers.size()) return fmt::format("{}", first);
  std::vector<std::string> texts;
  for (const double number : numbers) texts.push_back(fmt::format("{}", number));
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string ScalingOf(const Job::Data& data, const Shape& inputs) {
  return fmt::format("divide_by {}, mean {}, deviation {}{}", data.divide_by(),
                     PerChannel(data.mean(), 0), PerChannel(data.deviation(), 1),
                     data.channels_last() && inputs.rank() == 4 ? ", channels_last" : "");
}

std::string DigestOfSamples(const Samples& samples, const TrainCallbacks& callbacks) {
  if (samples.tokens)
    return DigestOfValues(*samples.tokens, samples.inputs_path.filename(), callbacks);
  const std::string inputs =
      DigestOfValues(samples.inputs, samples.inputs_path.filename(), callbacks);
  return inputs + DigestOfValues(samples.labels, samples.labels_path.filename(), callbacks);
}

}  // namespace

RunSettings::RunSettings(const Job& job, const Shape& inputs, uint64_t seed)
    : values_{{kShuffleSeed, std::to_string(seed)},
              {kBatching, fmt::format("{} samples in batches of {}, {} to a step", inputs[0],
                                      job.batch_size(), job.optimizer().accumulate())},
              {kSamples, fmt::format("samples of shape {}", SampleShape(inputs))},
              {kScaling, ScalingOf(job.data(), inputs)},
              {kLoss, std::string(Job::Loss_Name(job.loss()))},
              {kOptimizer, OptimizerName(job.optimizer())},
              {kLayers, DigestOfLayers(job)}} {}

void RunSettings::AddData(const Samples& training, const std::optional<Samples>& held_out,
                          const TrainCallbacks& callbacks) {
  values_[kTrainingData] = DigestOfSamples(training, callbacks);
  if (held_out) values_[kHeldOutData] = DigestOfSamples(*held_out, callbacks);
}

void RunSettings::Resume(const std::map<std::string, std::string>& stored,
                         const std::string& path) {
  std::map<std::string, std::string> earlier = stored;
  earlier.insert(values_.begin(), values_.end());
  for (const auto& [key, name, difference] : kSettings) {
    if (!values_.contains(key) || earlier[key] == values_[key]) continue;
    Fail("{}: is from a run with {}. To start from its weights, use --weights", path,
         difference != nullptr ? difference
                               : fmt::format("{}, and this has {}", earlier[key], values_[key]));
  }
  values_ = earlier;
}

std::map<std::string, std::string> RunSettings::Described() const {
  std::map<std::string, std::string> described = {{"its seed", values_.at(kShuffleSeed)}};
  for (const auto& [key, name, difference] : kSettings)
    described[name] = values_.contains(key) ? values_.at(key) : "";
  return described;
}

uint64_t RunSettings::shuffle_seed() const { return std::stoull(values_.at(kShuffleSeed)); }
const std::string& RunSettings::batching() const { return values_.at(kBatching); }

void RequireSameJob(const Job& job) {
  // Machines may keep their files in other places.
  Job shared = job;
  shared.mutable_data()->clear_directory();
  shared.mutable_checkpoint()->clear_path();
  const auto clear_paths = [](DeviceSpec& spec) {
    if (!spec.has_opencl()) return;
    spec.mutable_opencl()->clear_program_cache();
    spec.mutable_opencl()->clear_tuning_table();
    spec.mutable_opencl()->clear_ratings();
  };
  clear_paths(*shared.mutable_device());
  for (auto& rank : *shared.mutable_parallel()->mutable_ranks())
    clear_paths(*rank.mutable_device());
  std::map<std::string, std::string> fields;
  for (int i = 0; i < Job::descriptor()->field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = Job::descriptor()->field(i);
    Job alone;
    Job::GetReflection()->SwapFields(&shared, &alone, {field});
    // As text, since the binary form does not take a file's name that is not UTF-8.
    google::protobuf::TextFormat::PrintToString(
        alone, &fields[fmt::format("its job's `{}`", std::string(field->name()))]);
  }
  RequireSameOnAllRanks(fields);
}

}  // namespace cleat::internal::job
