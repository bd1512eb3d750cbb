#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "base/os.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cleat/cleat.h"
#include "cleat/nn/checkpoint.h"
#include "output.h"
#include "run_files.h"
#include "samples.h"

namespace cleat::command {
namespace {

using internal::Require;

void PrintClasses(const Tensor& logits, int64_t first, bool json) {
  const std::vector labels = ArgMax(logits, 1).ToVector<int64_t>();
  const std::vector chances = Max(Softmax(logits), 1).ToVector<double>();
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    if (std::isnan(chances[i])) {
      json ? PrintJson({{"sample", first + i}, {"label", chances[i]}, {"probability", chances[i]}})
           : PrintLine(fmt::format("{}\tnan\tnan", first + i));
      continue;
    }
    json ? PrintJson({{"sample", first + i}, {"label", labels[i]}, {"probability", chances[i]}})
         : PrintLine(fmt::format("{}\t{}\t{:.4f}", first + i, labels[i], chances[i]));
  }
}

// For each sample. A logit of minus infinity only rules its class out.
std::vector<uint8_t> AreFinite(const Tensor& outputs, bool are_logits) {
  const Tensor rows = Reshape(outputs, {outputs.shape()[0], -1});
  return IsFinite(Max(are_logits ? rows : Abs(rows), 1)).ToVector<uint8_t>();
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

void PredictEach(const JobFile& file, const TensorFile& inputs, Model& model,
                 const std::shared_ptr<Device>& device, const PredictOptions& options, bool json) {
  if (model.takes_tokens()) CheckTokens(inputs, options.input, model);
  const Precision precision = file.precision();
  const int64_t count = inputs.shape()[0];
  Shape all_shape = {options.output.empty() ? 0 : count};
  for (const int64_t size : model.output_shape()) all_shape.push_back(size);
  const Tensor all(OpenDevice("cpu"), all_shape, precision.weights);
  int64_t unsound = 0;
  int64_t first_unsound = 0;
  for (int64_t first = 0; first < count; first += file.job().batch_size()) {
    Shape shape = inputs.shape();
    shape[0] = std::min<int64_t>(file.job().batch_size(), count - first);
    std::vector<int64_t> rows(shape[0]);
    std::iota(rows.begin(), rows.end(), first);
    const Tensor outputs =
        Cast(model.Forward(inputs.ReadRows(rows, Tensor(device, shape, inputs.dtype()))),
             precision.weights);
    const std::vector are_finite = AreFinite(outputs, file.classifies());
    if (unsound == 0)
      first_unsound = first + (std::ranges::find(are_finite, 0) - are_finite.begin());
    unsound += std::ranges::count(are_finite, 0);
    if (!options.output.empty()) {
      Copy(Slice(all, 0, first, first + shape[0]), outputs);
    } else {
      (file.classifies() ? PrintClasses : PrintNumbers)(outputs, first, json);
    }
  }
  if (!options.output.empty()) SaveNpy(options.output, all);
  if (unsound == 0) return;
  const std::string message = fmt::format(
      "the outputs are not finite for {} of {} samples, first for sample {}; check {} and {} for "
      "NaN",
      unsound, count, first_unsound, options.input, options.weights);
  // Outputs are reported as they are, but a class that was asked for is missing.
  Require<Error>(!file.classifies() || !options.output.empty(), "{}", message);
  PrintMessage(message);
}

std::vector<int64_t> ReadPrompt(const JobFile& file, const Model& model,
                                const PredictOptions& options) {
  if (!options.input.empty()) {
    const TensorFile prompt = OpenTokens(file, options.input);
    CheckTokens(prompt, options.input, model);
    return prompt.Load(OpenDevice("cpu")).ToVector<int64_t>();
  }
  std::vector<int64_t> tokens;
  for (const unsigned char byte : internal::DecodeText(options.prompt, "--prompt"))
    tokens.push_back(byte);
  Require(!tokens.empty() && std::ranges::max(tokens) < model.token_count(),
          "--prompt needs text whose bytes are among the model's {} tokens", model.token_count());
  return tokens;
}

void Continue(const JobFile& file, Model& model, const std::shared_ptr<Device>& device,
              const PredictOptions& options, bool json) {
  std::vector tokens = ReadPrompt(file, model, options);
  const int64_t context = file.job().data().context();
  const bool is_text = file.job().data().has_text();
  const auto print = [&](int64_t token) {
    is_text ? std::putchar(static_cast<int>(token))
            : std::printf("%s ", std::to_string(token).c_str());
    std::fflush(stdout);
  };
  if (!json) std::ranges::for_each(tokens, print);
  for (unsigned i = 0; i < options.length.value_or(kUsualLength); ++i) {
    // Always a whole window, whose padding no earlier position sees, so that no shape is new.
    const int64_t known = std::min(context, std::ssize(tokens));
    std::vector window(tokens.end() - known, tokens.end());
    window.resize(context);
    const Tensor outputs = model.Forward(Tensor::FromVector(device, window, {1, context}));
    // A model may have more classes than there are bytes, or than it has vectors for.
    const Tensor logits =
        Cast(Slice(Reshape(Slice(outputs, 1, known - 1, known), {-1}), 0, 0,
                   std::min({model.token_count(), outputs.shape()[2], is_text ? 256 : INT64_MAX})),
             DType::kF32);
    if (!IsFinite(Max(logits)).Item<bool>()) {
      if (!json) PrintLine("");
      internal::Fail<Error>("the logits for token {} are not finite; check {} for NaN",
                            tokens.size(), options.weights);
    }
    // The largest of the logits plus Gumbel noise is a draw from their softmax.
    const Tensor noise = -Log(-Log(FillUniform(Tensor(device, logits.shape()), 1e-20, 1)));
    tokens.push_back(
        ArgMax(logits + noise * options.temperature.value_or(kUsualTemperature)).Item<int64_t>());
    json ? PrintJson({{"token", tokens.back()}}) : print(tokens.back());
  }
  if (!json) PrintLine("");
}

void CheckOptions(const JobFile& file, const CommonOptions& common, const PredictOptions& options) {
  Require(file.learns_language() ? options.output.empty() : !options.length && !options.temperature,
          "a job that learns text or tokens takes --length and --temperature, and any other takes "
          "--output");
  Require(!options.input.empty() || (!options.prompt.empty() && file.job().data().has_text()),
          "--input is required, or for a job that learns text, --prompt");
  const double temperature = options.temperature.value_or(kUsualTemperature);
  Require(temperature >= 0 && temperature <= 100, "--temperature must be from 0 to 100, got {}",
          temperature);
  if (options.output.empty()) return;
  std::vector<std::string> inputs = FilesOfWeights(options.weights);
  inputs.insert(inputs.end(), {options.job.job, common.device, options.input});
  RequireApart(file, inputs, {options.output});
  internal::FileLock::RequireFree(options.output);
  internal::os::FileDraft{options.output};
}

}  // namespace

void Predict(const CommonOptions& common, const PredictOptions& options) {
  const JobFile file(options.job);
  CheckOptions(file, common, options);
  const std::optional<TensorFile> inputs =
      file.learns_language() ? std::nullopt : std::optional(OpenSamples(options.input));
  const std::shared_ptr<Device> device = file.OpenDevice(common);

  // The layers take their sizes from the samples, so a mismatch may be the fault of any of the
  // three.
  const auto fit = [&](const auto& step) {
    try {
      step();
    } catch (const InvalidArgument& error) {
      if (!inputs) internal::Fail("{} does not fit the job: {}", options.weights, error.what());
      internal::Fail("{} and the job do not fit {}, which holds {} samples of shape {}: {}",
                     options.weights, options.input, inputs->shape()[0],
                     SampleShape(inputs->shape()), error.what());
    }
  };
  std::optional<Model> model;
  const Shape shape = inputs ? inputs->shape() : Shape{1, file.job().data().context()};
  fit([&] { model.emplace(file, device, shape, Model::Purpose::kPredicting); });
  {
    const nn::Checkpoint weights(OpenDevice("cpu"), options.weights);
    fit([&] { model->layers().LoadState(weights.weights()); });
  }
  const NoGradScope no_grad;
  for (nn::Parameter* parameter : model->layers().Parameters()) {
    parameter->working = Cast(parameter->value, file.precision().working);
  }
  model->SetTraining(false);
  inputs ? PredictEach(file, *inputs, *model, device, options, common.json)
         : Continue(file, *model, device, options, common.json);
}

}  // namespace cleat::command
