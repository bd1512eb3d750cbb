#include "job.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cleat/nn/optimizer.h"
#include "device/spec.h"

namespace cleat::command {
namespace {

namespace fs = std::filesystem;
using internal::Require;
using internal::RequireField;

constexpr unsigned kJobVersion = 1;

Job Defaults() {
  Job job;
  job.set_batch_size(128);
  job.set_epochs(1);
  Job::Data& data = *job.mutable_data();
  data.set_train_inputs("train-images-idx3-ubyte");
  data.set_train_labels("train-labels-idx1-ubyte");
  data.set_test_inputs("t10k-images-idx3-ubyte");
  data.set_test_labels("t10k-labels-idx1-ubyte");
  data.set_divide_by(1);
  const nn::AdamOptions adam;
  job.mutable_optimizer()->set_learning_rate(adam.learning_rate);
  job.mutable_optimizer()->mutable_adam()->set_beta1(adam.beta1);
  job.mutable_optimizer()->mutable_adam()->set_beta2(adam.beta2);
  job.mutable_optimizer()->mutable_adam()->set_epsilon(adam.epsilon);
  return job;
}

void Validate(const Job& job) {
  const auto require_positive = [](double value, std::string_view path) {
    RequireField(value > 0, path, "must be above 0, got {}", value);
  };
  const auto require_beta = [](double value, std::string_view path) {
    RequireField(value >= 0 && value < 1, path, "must be in [0, 1), got {}", value);
  };
  internal::RequireKnownVersion("version", job.version(), kJobVersion);
  require_positive(job.batch_size(), "batch_size");
  require_positive(job.epochs(), "epochs");
  require_positive(job.data().divide_by(), "data.divide_by");
  require_positive(job.optimizer().learning_rate(), "optimizer.learning_rate");
  require_positive(job.optimizer().adam().epsilon(), "optimizer.adam.epsilon");
  require_beta(job.optimizer().adam().beta1(), "optimizer.adam.beta1");
  require_beta(job.optimizer().adam().beta2(), "optimizer.adam.beta2");
  for (int i = 0; i < job.layers_size(); ++i) {
    const Job::Layer& layer = job.layers(i);
    const std::string path = fmt::format("layers[{}]", i);
    RequireField(layer.kind_case() != Job::Layer::KIND_NOT_SET, path,
                 "must hold one of flatten, linear and relu");
    if (layer.has_linear()) require_positive(layer.linear().outputs(), path + ".linear.outputs");
  }
  RequireField(std::any_of(job.layers().begin(), job.layers().end(),
                           [](const Job::Layer& layer) { return layer.has_linear(); }),
               "layers", "there is nothing to train: add a linear layer");
}

fs::path FindDataFile(const fs::path& folder, const std::string& name) {
  std::error_code ignored;
  for (const std::string& candidate : {name, name + ".gz"}) {
    if (fs::is_regular_file(folder / candidate, ignored)) return folder / candidate;
  }
  internal::Fail(
      "{}: there is no such file, gzipped or not. Give the data's folder with --data. On Debian "
      "and "
      "Ubuntu, the package dataset-fashion-mnist has Fashion-MNIST.",
      (folder / name).string());
}

Shape SampleShape(const Tensor& inputs) {
  return Shape(std::span(inputs.shape().begin() + 1, inputs.shape().end()));
}

void RequireLabelsBelow(int64_t classes, const Tensor& labels, const fs::path& file) {
  const std::vector<int64_t> values = labels.ToVector<int64_t>();
  for (size_t i = 0; i < values.size(); ++i) {
    Require(values[i] >= 0 && values[i] < classes,
            "{}: sample {} has label {}, but the last layer gives {} classes, numbered from 0",
            file.string(), i, values[i], classes);
  }
}

}  // namespace

JobFile::JobFile(const TrainOptions& options) : job_(Defaults()) {
  Job given;
  origin_ = internal::ReadMessageFile(options.job, given);
  job_.MergeFrom(given);
  origin_.Locate([&] { Validate(job_); });

  if (options.epochs) job_.set_epochs(*options.epochs);
  for (int value = Job::Precision_MIN; value <= Job::Precision_MAX; ++value) {
    const auto precision = static_cast<Job::Precision>(value);
    if (options.precision == internal::Lowercase(Job::Precision_Name(precision)))
      job_.set_precision(precision);
  }
  data_folder_ = options.data.empty()
                     ? fs::path(options.job).parent_path() / job_.data().directory()
                     : fs::path(options.data);
}

std::shared_ptr<Device> JobFile::OpenDevice(const CommonOptions& common) const {
  // The job's own spec may leave the choice of device open, and give only settings such as the
  // seed.
  internal::LocatedSpec own{job_.device(), origin_};
  const bool names_device = own.spec.backend_case() != DeviceSpec::BACKEND_NOT_SET;
  if (!names_device) own.spec.mutable_cpu();
  origin_.Locate([&] { internal::ValidateSpec(own.spec); }, "device.");
  if (!common.profile.empty()) own.spec.set_profiling(true);
  if (common.device.empty() && names_device) return precision().Open(own, "device.");

  internal::LocatedSpec chosen = internal::ReadSpec(common.device);
  own.spec.clear_backend();
  if (!common.profile.empty()) chosen.spec.clear_profiling();
  own.spec.MergeFrom(chosen.spec);
  chosen.spec = own.spec;
  return precision().Open(chosen);
}

std::vector<Shape> JobFile::SampleShapes(const Tensor& inputs) const {
  std::vector<Shape> shapes = {SampleShape(inputs)};
  origin_.Locate([&] {
    for (const Job::Layer& layer : job_.layers()) {
      Shape shape = shapes.back();
      if (layer.has_flatten()) shape = {shape.count()};
      if (layer.has_linear()) {
        RequireField(
            shape.rank() == 1, fmt::format("layers[{}]", shapes.size() - 1),
            "linear takes vectors, but a sample here has shape {}; put `flatten {{}}` first",
            shape);
        shape = {layer.linear().outputs()};
      }
      shapes.push_back(shape);
    }
  });
  return shapes;
}

DataSet JobFile::LoadData(const std::shared_ptr<Device>& device) const {
  const auto load = [&](const std::string& inputs_name, const std::string& labels_name,
                        const Tensor& like) {
    const fs::path inputs_file = FindDataFile(data_folder_, inputs_name);
    const fs::path labels_file = FindDataFile(data_folder_, labels_name);
    nn::Batch set{nn::ReadIdx(device, inputs_file), nn::ReadIdx(device, labels_file)};
    Require(set.inputs.count() > 0, "{}: holds no samples", inputs_file.string());
    Require(set.labels.rank() == 1 && !IsFloating(set.labels.dtype()),
            "{}: labels must be one integer for each sample, got {}{}", labels_file.string(),
            set.labels.dtype(), set.labels.shape());
    Require(set.inputs.shape()[0] == set.labels.count(), "{} has {} samples, but {} has {} labels",
            inputs_file.string(), set.inputs.shape()[0], labels_file.string(), set.labels.count());
    if (like.defined()) {
      Require(SampleShape(set.inputs) == SampleShape(like),
              "{}: samples have shape {}, but those for training have {}", inputs_file.string(),
              SampleShape(set.inputs), SampleShape(like));
    }
    RequireLabelsBelow(SampleShapes(set.inputs).back()[0], set.labels, labels_file);
    return set;
  };
  const Job::Data& names = job_.data();
  const nn::Batch train = load(names.train_inputs(), names.train_labels(), {});
  return {train, load(names.test_inputs(), names.test_labels(), train.inputs)};
}

std::unique_ptr<nn::Layer> JobFile::BuildModel(const std::shared_ptr<Device>& device,
                                               const DataSet& data) const {
  const std::vector<Shape> shapes = SampleShapes(data.train.inputs);
  auto model = std::make_unique<nn::Sequential>();
  for (int i = 0; i < job_.layers_size(); ++i) {
    if (job_.layers(i).has_linear()) {
      model->Add(std::make_unique<nn::Linear>(device, shapes[i][0], shapes[i + 1][0],
                                              precision().weights));
    } else if (job_.layers(i).has_relu()) {
      model->Add(std::make_unique<nn::Relu>());
    } else {
      model->Add(std::make_unique<nn::Flatten>());
    }
  }
  return model;
}

}  // namespace cleat::command
