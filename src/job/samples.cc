#include "job/samples.h"

#include <algorithm>
#include <cmath>

#include "cleat/functions.h"
#include "cleat/job.pb.h"
#include "cleat/platform.h"
#include "job/reports/progress.h"

namespace cleat::internal::job {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostBytesInMemory = size_t{1} << 30;
constexpr int64_t kValuesAtOnce = 1 << 15;
constexpr std::string_view kAdvice =
    ". Give the data's folder with --data. On Debian and Ubuntu, the package dataset-fashion-mnist "
    "has Fashion-MNIST.";

SampleFile Find(const fs::path& path, std::string_view advice = "") {
  const std::optional<SampleFile> found = FindSamples(path);
  if (!found) Fail("{}: there is no such file, gzipped or not{}", path.string(), advice);
  return *found;
}

size_t BytesOf(const TensorFile& file) { return file.shape().count() * SizeOf(file.dtype()); }

// The number and value of an element.
using Found = std::optional<std::pair<int64_t, double>>;

Found FindFirstNot(const TensorFile& file, const auto& is_valid) {
  Found found;
  ReadValues(file, [&](int64_t first, std::span<double> values) {
    const auto wrong = std::ranges::find_if_not(values, is_valid);
    if (wrong != values.end()) found = {first + (wrong - values.begin()), *wrong};
    return !found;
  });
  return found;
}

// The first that is not a whole number in [0, limit).
Found FindOutOfRange(const TensorFile& file, int64_t limit) {
  if (file.dtype() == DType::kU8 && limit > UINT8_MAX) return std::nullopt;
  return FindFirstNot(file, [&](double value) {
    return value >= 0 && value < static_cast<double>(limit) && value == std::floor(value);
  });
}

// Of a file that holds nothing else.
fs::path FindWhole(const fs::path& path) {
  const SampleFile found = Find(path);
  Require(found.tensor.empty(), "{}: there is no such file, gzipped or not", path.string());
  return found.path;
}

Samples Labelled(const Config& config, const std::string& inputs, const std::string& labels) {
  const fs::path inputs_path = config.data_folder() / inputs;
  const fs::path labels_path = config.data_folder() / labels;
  Samples samples{config, inputs_path, labels_path, OpenSamples(inputs_path, kAdvice),
                  OpenSamples(labels_path, kAdvice)};
  Require(samples.inputs.shape()[0] == samples.labels.shape()[0],
          "{} has {} samples, but {} has {} labels", inputs_path.string(),
          samples.inputs.shape()[0], labels_path.string(), samples.labels.shape()[0]);
  return samples;
}

// Windows of tokens, whose labels are the same a token later.
Samples Windows(const Config& config, const fs::path& path, const TensorFile& tokens,
                bool validates) {
  const Job::Data& data = config.job().data();
  const int64_t all = tokens.shape()[0];
  const auto held_out = static_cast<int64_t>(static_cast<double>(all) * data.validation_fraction());
  const int64_t count = validates && !data.has_validation() ? held_out : all - held_out;
  const int64_t first = validates ? all - count : 0;
  const Shape shape = {(count - 1) / data.context(), data.context()};
  Require(shape[0] > 0,
          "{}: has {} tokens for {}, and a context of {} needs at least one more than that",
          path.string(), count, validates ? "validation" : "training", data.context());
  return {config,
          path,
          path,
          tokens.Part(first, shape),
          tokens.Part(first + 1, shape),
          tokens.Part(first, {count}),
          tokens};
}

}  // namespace

std::optional<SampleFile> FindSamples(const fs::path& path) {
  const std::string whole = path.string();
  std::error_code ignored;
  for (const size_t end : {whole.size(), whole.rfind(':')}) {
    for (const char* suffix : {"", ".gz"}) {
      const std::string file = whole.substr(0, end) + suffix;
      if (fs::exists(file, ignored))
        return {{file, end < whole.size() ? whole.substr(end + 1) : ""}};
    }
  }
  return std::nullopt;
}

TensorFile OpenSamples(const fs::path& path, std::string_view advice) {
  const SampleFile found = Find(path, advice);
  TensorFile file(found.path, found.tensor);
  Require(file.shape().rank() >= 1 && file.shape().count() > 0,
          "{}: holds no samples, got shape {}", path.string(), file.shape());
  return file;
}

TensorFile OpenTokens(const Config& config, const fs::path& path) {
  const Job::Data& data = config.job().data();
  if (!data.has_text() && !data.has_token_bytes()) {
    try {
      const TensorFile tokens = OpenSamples(path);
      return tokens.Part(0, {tokens.shape().count()});
    } catch (const InvalidArgument& error) {
      if (path.extension() != ".bin") throw;
      Fail("{}. For tokens with no header, give the job their token_bytes", error.what());
    }
  }
  TensorFile tokens = data.has_text() ? TensorFile::OfText(FindWhole(path))
                                      : TensorFile::OfIntegers(
                                            FindWhole(path), static_cast<int>(data.token_bytes()));
  Require(tokens.shape()[0] > 0, "{}: is empty", path.string());
  return tokens;
}

void ReadValues(const TensorFile& file,
                const std::function<bool(int64_t, std::span<double>)>& take) {
  const int64_t count = file.shape().count();
  const std::shared_ptr<Device> cpu = OpenDevice("cpu { threads: 1 }");
  for (int64_t first = 0; first < count; first += kValuesAtOnce) {
    const int64_t size = std::min(kValuesAtOnce, count - first);
    const Tensor values = Cast(file.Part(first, {size}).Load(cpu), DType::kF64);
    if (!take(first, std::span(static_cast<double*>(values.block()->mutable_data()), size))) return;
  }
}

void CheckTokens(const TensorFile& tokens, const fs::path& path, const Model& model) {
  const auto wrong = FindOutOfRange(tokens, model.token_count());
  if (!wrong) return;
  const std::string where = tokens.shape().rank() == 1
                                ? fmt::format("token {} is", wrong->first)
                                : fmt::format("sample {} has the token",
                                              wrong->first / SampleShape(tokens.shape()).count());
  Fail("{}: {} {}, but the model has {} tokens, numbered from 0", path.string(), where,
       wrong->second, model.token_count());
}

Samples Samples::ForTraining(const Config& config) {
  const Job::Data& data = config.job().data();
  if (!config.learns_language()) return Labelled(config, data.train_inputs(), data.train_labels());
  const fs::path path = config.data_folder() / (data.has_text() ? data.text() : data.tokens());
  return Windows(config, path, OpenTokens(config, path), /*validates=*/false);
}

std::optional<Samples> Samples::HeldOut() const {
  const Job::Data& data = config.job().data();
  if (data.has_validation()) {
    const fs::path path = config.data_folder() / data.validation();
    return Windows(config, path, OpenTokens(config, path), /*validates=*/true);
  }
  if (config.learns_language()) {
    if (data.validation_fraction() == 0) return std::nullopt;
    return Windows(config, inputs_path, *whole_file, /*validates=*/true);
  }
  if (!data.has_test_inputs()) return std::nullopt;
  return Labelled(config, data.test_inputs(), data.test_labels());
}

void Samples::Check(const Model& model) const {
  const Shape& shape = labels.shape();
  const int64_t outputs = model.output_shape().count();
  if (config.learns_language()) {
    CheckTokens(*whole_file, inputs_path, model);
    const int64_t logits = model.output_shape()[1];
    const auto wrong =
        logits < model.token_count() ? FindOutOfRange(*whole_file, logits) : std::nullopt;
    if (!wrong) return;
    return config.At(fmt::format("layers[{}]", config.job().layers_size() - 1), [&] {
      Fail("the last layer gives {} logits, but {} has the token {}; end with `tied_logits {{}}`",
           logits, inputs_path.string(), wrong->second);
    });
  }
  if (model.takes_tokens()) CheckTokens(inputs, inputs_path, model);
  if (!config.classifies()) {
    return Require(shape.count() == shape[0] * outputs,
                   "{}: a label has shape {}, but the last layer gives {}", labels_path.string(),
                   SampleShape(shape), model.output_shape());
  }
  Require(shape.count() == shape[0], "{}: a label must be the number of a class, got {}{}",
          labels_path.string(), labels.dtype(), shape);
  if (const auto wrong = FindOutOfRange(labels, outputs)) {
    Fail("{}: sample {} has label {}, but the last layer gives {} classes, numbered from 0",
         labels_path.string(), wrong->first, wrong->second, outputs);
  }
}

std::string Samples::FindNonFinite() const {
  for (const auto& [values, path] : {std::pair{inputs, inputs_path}, {labels, labels_path}}) {
    if (!IsFloating(values.dtype())) continue;
    if (const Found found =
            FindFirstNot(values, [](double value) { return std::isfinite(value); })) {
      return fmt::format("sample {} of {} has a value that is {}",
                         found->first / SampleShape(values.shape()).count(), path.string(),
                         NameOfNonFinite(found->second));
    }
  }
  return "";
}

nn::Loader Samples::MakeLoader(const std::shared_ptr<Device>& device, int64_t batch_size,
                               std::optional<uint64_t> shuffle_seed, nn::Share share) const {
  const Job::Data& data = config.job().data();
  const size_t most = std::min(kMostBytesInMemory, device->memory_stats().limit / 4);
  if (data.has_stream() ? data.stream() : BytesOf(inputs) + BytesOf(labels) > most) {
    return {device, inputs, labels, batch_size, shuffle_seed, share};
  }
  return {{inputs.Load(device, Place::kHost), labels.Load(device, Place::kHost)},
          batch_size,
          shuffle_seed,
          share};
}

}  // namespace cleat::internal::job
