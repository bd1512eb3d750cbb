#include "samples.h"

#include <cmath>
#include <numeric>

#include "cleat/cleat.h"

namespace cleat::command {
namespace {

namespace fs = std::filesystem;
using internal::Require;

constexpr size_t kMostBytesInMemory = size_t{1} << 30;
constexpr int64_t kLabelsAtOnce = 1 << 16;
constexpr std::string_view kAdvice =
    ". Give the data's folder with --data. On Debian and Ubuntu, the package dataset-fashion-mnist "
    "has Fashion-MNIST.";

TensorFile Open(const std::string& path, std::string_view advice) {
  std::error_code ignored;
  for (const size_t end : {path.size(), path.rfind(':')}) {
    for (const char* suffix : {"", ".gz"}) {
      const std::string file = path.substr(0, end) + suffix;
      if (!fs::exists(file, ignored)) continue;
      return TensorFile(file, end < path.size() ? path.substr(end + 1) : "");
    }
  }
  internal::Fail("{}: there is no such file, gzipped or not{}", path, advice);
}

size_t BytesOf(const TensorFile& file) { return file.shape().count() * SizeOf(file.dtype()); }

}  // namespace

TensorFile OpenSamples(const fs::path& path, std::string_view advice) {
  TensorFile file = Open(path.string(), advice);
  Require(file.shape().rank() >= 1 && file.shape().count() > 0,
          "{}: holds no samples, got shape {}", path.string(), file.shape());
  return file;
}

Samples::Samples(const JobFile& job_file, const std::string& inputs_name,
                 const std::string& labels_name)
    : file(job_file),
      inputs_path(file.data_folder() / inputs_name),
      labels_path(file.data_folder() / labels_name),
      inputs(OpenSamples(inputs_path, kAdvice)),
      labels(OpenSamples(labels_path, kAdvice)) {
  Require(inputs.shape()[0] == labels.shape()[0], "{} has {} samples, but {} has {} labels",
          inputs_path.string(), inputs.shape()[0], labels_path.string(), labels.shape()[0]);
}

void Samples::Check(const Model& model) const {
  Shape shape = labels.shape();
  const int64_t count = shape[0];
  const int64_t outputs = model.output_shape().count();
  if (!file.classifies()) {
    return Require(shape.count() == count * outputs,
                   "{}: a label has shape {}, but the last layer gives {}", labels_path.string(),
                   SampleShape(shape), model.output_shape());
  }
  Require(shape.count() == count, "{}: a label must be the number of a class, got {}{}",
          labels_path.string(), labels.dtype(), shape);
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  for (int64_t first = 0; first < count; first += kLabelsAtOnce) {
    shape[0] = std::min(kLabelsAtOnce, count - first);
    std::vector<int64_t> rows(shape[0]);
    std::iota(rows.begin(), rows.end(), first);
    const std::vector values =
        labels.ReadRows(rows, Tensor(cpu, shape, DType::kF64)).ToVector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      Require(values[i] >= 0 && values[i] < static_cast<double>(outputs) &&
                  values[i] == std::floor(values[i]),
              "{}: sample {} has label {}, but the last layer gives {} classes, numbered from 0",
              labels_path.string(), rows[i], values[i], outputs);
    }
  }
}

nn::Loader Samples::MakeLoader(const std::shared_ptr<Device>& device, int64_t batch_size,
                               std::optional<uint64_t> shuffle_seed) const {
  const Job::Data& data = file.job().data();
  const size_t most = std::min(kMostBytesInMemory, device->memory_stats().limit / 4);
  if (data.has_stream() ? data.stream() : BytesOf(inputs) + BytesOf(labels) > most) {
    return {device, inputs, labels, batch_size, shuffle_seed};
  }
  return {{inputs.Load(device, Place::kHost), labels.Load(device, Place::kHost)},
          batch_size,
          shuffle_seed};
}

}  // namespace cleat::command
