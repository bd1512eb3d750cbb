#include <algorithm>
#include <numeric>

#include "base/os.h"
#include "base/text.h"
#include "cleat/cleat.h"
#include "cleat/nn/checkpoint.h"
#include "output.h"
#include "samples.h"

namespace cleat::command {
namespace {

void PrintClasses(const Tensor& logits, int64_t first, bool json) {
  const std::vector labels = ArgMax(logits, 1).ToVector<int64_t>();
  const std::vector chances = Max(Softmax(logits), 1).ToVector<double>();
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    json ? PrintJson({{"sample", first + i}, {"label", labels[i]}, {"probability", chances[i]}})
         : PrintLine(fmt::format("{}\t{}\t{:.4f}", first + i, labels[i], chances[i]));
  }
}

void PrintNumbers(const Tensor& outputs, int64_t first, bool json) {
  const std::vector all = outputs.ToVector<double>();
  const int64_t each = outputs.count() / outputs.shape()[0];
  for (int64_t i = 0; i < outputs.shape()[0]; ++i) {
    const std::vector numbers(all.begin() + i * each, all.begin() + (i + 1) * each);
    std::string line = std::to_string(first + i);
    for (const double number : numbers) line += fmt::format("\t{:.7g}", number);
    json ? PrintJson({{"sample", first + i}, {"outputs", numbers}}) : PrintLine(line);
  }
}

}  // namespace

void Predict(const CommonOptions& common, const PredictOptions& options) {
  const JobFile file(options.job);
  const TensorFile inputs = OpenSamples(options.input);
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  const nn::Checkpoint weights(cpu, options.weights);
  if (!options.output.empty()) internal::os::FileDraft{options.output};
  const std::shared_ptr<Device> device = file.OpenDevice(common);

  // The layers take their sizes from the samples, so a mismatch may be the fault of any of the
  // three.
  std::optional<Model> model;
  try {
    model.emplace(file, device, inputs.shape()).layers().LoadState(weights.weights());
  } catch (const InvalidArgument& error) {
    internal::Fail("{} and the job do not fit {}, which holds {} samples of shape {}: {}",
                   options.weights, options.input, inputs.shape()[0], SampleShape(inputs.shape()),
                   error.what());
  }
  const NoGradScope no_grad;
  const Precision precision = file.precision();
  for (nn::Parameter* parameter : model->layers().Parameters()) {
    parameter->working = Cast(parameter->value, precision.working);
  }
  model->SetTraining(false);

  const int64_t count = inputs.shape()[0];
  Shape all_shape = {options.output.empty() ? 0 : count};
  for (const int64_t size : model->output_shape()) all_shape.push_back(size);
  const Tensor all(cpu, all_shape, precision.weights);
  for (int64_t first = 0; first < count; first += file.job().batch_size()) {
    Shape shape = inputs.shape();
    shape[0] = std::min<int64_t>(file.job().batch_size(), count - first);
    std::vector<int64_t> rows(shape[0]);
    std::iota(rows.begin(), rows.end(), first);
    const Tensor outputs =
        Cast(model->Forward(inputs.ReadRows(rows, Tensor(device, shape, inputs.dtype()))),
             precision.weights);
    if (!options.output.empty()) {
      Copy(Slice(all, 0, first, first + shape[0]), outputs);
    } else {
      (file.classifies() ? PrintClasses : PrintNumbers)(outputs, first, common.json);
    }
  }
  if (!options.output.empty()) SaveNpy(options.output, all);
}

}  // namespace cleat::command
