// Applies a job's trained network: to samples, or to continue text or tokens.
#include <algorithm>
#include <numeric>

#include "base/text_file.h"
#include "cleat/functions.h"
#include "cleat/nn/checkpoint.h"
#include "cleat/platform.h"
#include "job/run_files.h"
#include "job/samples.h"

namespace cleat::internal::job {
namespace {

// The layers take their sizes from the inputs, so a mismatch may be the fault of the job, the
// weights or the inputs. `mismatch` begins the message that says so.
std::unique_ptr<Model> LoadModel(const JobFile& file, const std::string& weights_path,
                                 const Shape& inputs, const std::string& mismatch) {
  const Config& config = Config::Of(file);
  const std::shared_ptr<Device> device = file.OpenDevice();
  const auto fit = [&](const auto& step) {
    try {
      step();
    } catch (const InvalidArgument& error) {
      Fail("{}: {}", mismatch, error.what());
    }
  };
  std::unique_ptr<Model> model;
  fit([&] {
    model = std::make_unique<Model>(config, device, inputs, Model::Purpose::kPredicting);
  });
  {
    const nn::Checkpoint weights(OpenDevice("cpu"), weights_path);
    fit([&] { model->layers().LoadState(weights.weights()); });
  }
  const NoGradScope no_grad;
  for (nn::Parameter* parameter : model->layers().Parameters())
    parameter->working = Cast(parameter->value, config.precision().working);
  model->SetTraining(false);
  return model;
}

// The caller's callbacks must not inherit the scope.
Tensor Infer(Model& model, const Tensor& inputs) {
  const NoGradScope no_grad;
  return model.Forward(inputs);
}

void RequireFiles(const std::string& weights, bool has_input) {
  Require(!weights.empty(), "--weights is required");
  Require(has_input, "--input is required, or for a job that learns text, --prompt");
}

PinnedPath ClaimOutput(const Config& config, const PredictOptions& options) {
  PinnedPath output(options.output);
  if (output.empty()) return output;
  std::vector<std::string> inputs = FilesOfWeights(options.weights);
  inputs.push_back(options.input);
  RequireDistinctFiles(config, inputs, {options.output});
  FileLock::RequireFree(options.output);
  output.RequireWritable();
  return output;
}

void CountNonFinite(const Tensor& outputs, bool are_logits, int64_t first, Predictions& result) {
  const Tensor rows = Reshape(outputs, {outputs.shape()[0], -1});
  const std::vector are_finite =
      IsFinite(Max(are_logits ? rows : Abs(rows), 1)).ToVector<uint8_t>();
  for (int64_t i = 0; i < std::ssize(are_finite); ++i) {
    if (are_finite[i] == 0 && result.non_finite++ == 0) result.first_non_finite = first + i;
  }
}

std::vector<int64_t> ReadPrompt(const Config& config, const Model& model,
                                const GenerateOptions& options) {
  if (!options.input.empty()) {
    const TensorFile prompt = OpenTokens(config, options.input);
    CheckTokens(prompt, options.input, model);
    return prompt.Load(OpenDevice("cpu")).ToVector<int64_t>();
  }
  std::vector<int64_t> tokens;
  for (const unsigned char byte : internal::DecodeText(options.prompt, "the prompt"))
    tokens.push_back(byte);
  Require(!tokens.empty() && std::ranges::max(tokens) < model.token_count(),
          "--prompt needs text whose bytes are among the model's {} tokens", model.token_count());
  return tokens;
}

int64_t DrawNextToken(const Settings& settings, Model& model, const std::vector<int64_t>& tokens,
                      const GenerateOptions& options) {
  // Always a whole window, whose padding no earlier position sees, so that no shape is new.
  const int64_t known = std::min(settings.context, std::ssize(tokens));
  std::vector window(tokens.end() - known, tokens.end());
  window.resize(settings.context);
  const Tensor outputs =
      Infer(model, Tensor::FromVector(model.device(), window, {1, settings.context}));
  // A model may have more classes than there are bytes, or than it has vectors for.
  const int64_t classes = std::min(
      {model.token_count(), outputs.shape()[2], settings.task == Task::kText ? 256 : INT64_MAX});
  const Tensor logits =
      Cast(Slice(Reshape(Slice(outputs, 1, known - 1, known), {-1}), 0, 0, classes), DType::kF32);
  Require<Error>(IsFinite(Max(logits)).Item<bool>(),
                 "the logits for token {} are not finite; check {} for NaN", tokens.size(),
                 options.weights);
  // The largest of the logits plus Gumbel noise is a draw from their softmax.
  const Tensor uniform = FillUniform(Tensor(model.device(), logits.shape()), 1e-20, 1);
  const Tensor noise = -cleat::Log(-cleat::Log(uniform));
  return ArgMax(logits + noise * options.temperature).Item<int64_t>();
}

}  // namespace
}  // namespace cleat::internal::job

namespace cleat::job {

using namespace internal::job;
using internal::Require;

Predictions Predict(const JobFile& job, const PredictOptions& options,
                    const std::function<void(int64_t, const Tensor&)>& on_batch) {
  RequireNotRecording("Predict");
  const Config& config = Config::Of(job);
  Require(!config.learns_language(), "Predict: the job learns text or tokens, so use Generate");
  RequireFiles(options.weights, !options.input.empty());
  const PinnedPath output = ClaimOutput(config, options);
  const TensorFile inputs = OpenSamples(options.input);
  const int64_t count = inputs.shape()[0];
  const std::unique_ptr<Model> model =
      LoadModel(job, options.weights, inputs.shape(),
                fmt::format("{} and the job do not fit {}, which holds {} samples of shape {}",
                            options.weights, options.input, count, SampleShape(inputs.shape())));
  if (model->takes_tokens()) CheckTokens(inputs, options.input, *model);

  const DType dtype = config.precision().weights;
  Tensor all;
  if (options.return_outputs || !options.output.empty()) {
    Shape shape = {count};
    for (const int64_t size : model->output_shape()) shape.push_back(size);
    all = Tensor(OpenDevice("cpu"), shape, dtype);
  }
  Predictions result;
  for (int64_t first = 0; first < count; first += job.settings().batch_size) {
    Shape shape = inputs.shape();
    shape[0] = std::min(job.settings().batch_size, count - first);
    std::vector<int64_t> rows(shape[0]);
    std::iota(rows.begin(), rows.end(), first);
    const Tensor batch = inputs.ReadRows(rows, Tensor(model->device(), shape, inputs.dtype()));
    const Tensor outputs = Cast(Infer(*model, batch), dtype);
    CountNonFinite(outputs, config.classifies(), first, result);
    if (all.defined()) Copy(Slice(all, 0, first, first + shape[0]), outputs);
    if (on_batch) on_batch(first, outputs);
  }
  if (!output.empty()) output.Write([&](const auto& path) { SaveNpy(path, all); });
  if (options.return_outputs) result.outputs = all;
  result.samples = count;
  return result;
}

std::vector<int64_t> Generate(const JobFile& job, const GenerateOptions& options,
                              const std::function<void(int64_t, bool)>& on_token) {
  RequireNotRecording("Generate");
  const Settings& settings = job.settings();
  Require(settings.learns_language(), "Generate: the job learns no text or tokens, so use Predict");
  RequireFiles(options.weights,
               !options.input.empty() || (!options.prompt.empty() && settings.task == Task::kText));
  Require(options.input.empty() || options.prompt.empty(), "--prompt excludes --input");
  Require(options.length >= 0, "--length must not be negative, got {}", options.length);
  Require(options.temperature >= 0 && options.temperature <= 100,
          "--temperature must be from 0 to 100, got {}", options.temperature);
  const std::unique_ptr<Model> model = LoadModel(job, options.weights, {1, settings.context},
                                                 options.weights + " does not fit the job");
  std::vector tokens = ReadPrompt(Config::Of(job), *model, options);
  if (on_token) {
    for (const int64_t token : tokens) on_token(token, /*is_new=*/false);
  }
  for (int64_t i = 0; i < options.length; ++i) {
    tokens.push_back(DrawNextToken(settings, *model, tokens, options));
    if (on_token) on_token(tokens.back(), /*is_new=*/true);
  }
  return {tokens.end() - options.length, tokens.end()};
}

}  // namespace cleat::job
