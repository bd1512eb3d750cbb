#include <fmt/format.h>

#include <cmath>
#include <cstdio>

#include "cleat/error.h"
#include "cleat/functions.h"
#include "cleat/job.h"
#include "commands.h"
#include "output.h"

namespace cleat::command {
namespace {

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

void PredictSamples(const job::JobFile& file, const PredictOptions& options, bool json) {
  const bool prints = options.output.empty();
  const bool classifies = file.settings().task == job::Task::kClassification;
  const job::Predictions result =
      job::Predict(file, {options.weights, options.input, options.output, /*return_outputs=*/false},
                   [&](int64_t first, const Tensor& outputs) {
                     if (prints) (classifies ? PrintClasses : PrintNumbers)(outputs, first, json);
                   });
  if (!result.first_non_finite) return;
  const std::string message = fmt::format(
      "the outputs are not finite for {} of {} samples, first for sample {}; check {} and {} for "
      "NaN",
      result.non_finite, result.samples, *result.first_non_finite, options.input, options.weights);
  // Outputs are reported as they are, but a class that was asked for is missing.
  if (classifies && prints) throw Error(message);
  PrintMessage(message);
}

void ContinuePrompt(const job::JobFile& file, const PredictOptions& options, bool json) {
  job::GenerateOptions wanted{options.weights, options.input, options.prompt};
  if (options.length) wanted.length = *options.length;
  if (options.temperature) wanted.temperature = *options.temperature;
  bool is_in_line = false;
  const auto print = [&](int64_t token, bool is_new) {
    if (json) return is_new ? PrintJson({{"token", token}}) : void();
    file.settings().task == job::Task::kText ? std::putchar(static_cast<int>(token))
                                             : std::printf("%s ", std::to_string(token).c_str());
    std::fflush(stdout);
    is_in_line = true;
  };
  try {
    job::Generate(file, wanted, print);
  } catch (const Error&) {
    if (is_in_line) PrintLine("");
    throw;
  }
  if (is_in_line) PrintLine("");
}

}  // namespace

void Predict(const CommonOptions& common, const PredictOptions& options) {
  const job::JobFile file(options.job.job,
                          {.device = common.device, .precision = options.job.precision});
  const bool generates = file.settings().learns_language();
  if (generates ? !options.output.empty() : options.length || options.temperature) {
    throw InvalidArgument(
        "a job that learns text or tokens takes --length and --temperature, and any other takes "
        "--output");
  }
  (generates ? ContinuePrompt : PredictSamples)(file, options, common.json);
}

}  // namespace cleat::command
