#include "job/run_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cleat/functions.h"
#include "job/ranks.h"
#include "job/samples.h"

namespace cleat::internal::job {

namespace fs = std::filesystem;

namespace {

// As "model-00001-of-00003.safetensors" is.
bool IsNamedAsShard(const fs::path& path) {
  const std::string stem = path.stem();
  const size_t count = stem.find_last_not_of("0123456789") + 1;
  return stem.substr(0, count).ends_with("-of-") && std::atoi(stem.c_str() + count) > 1;
}

PinnedPath OnRankZero(const std::string& output) { return PinnedPath(IsRankZero() ? output : ""); }

}  // namespace

std::vector<std::string> FilesOfWeights(const std::string& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  std::vector files = {path};
  for (const fs::path& shard : ListShards(path)) files.push_back(shard);
  return files;
}

void RequireDistinctFiles(const Config& config, std::vector<std::string> inputs,
                          const std::vector<std::string>& outputs) {
  for (const std::string& input : config.InputFiles()) inputs.push_back(input);
  std::error_code ignored;
  std::vector<fs::path> seen;
  for (const std::string& output : outputs) {
    if (output.empty()) continue;
    seen.push_back(fs::weakly_canonical(fs::absolute(FollowLinks(output)), ignored));
    Require(std::ranges::count(seen, seen.back()) == 1 || seen.back().empty(),
            "{} is given for two outputs", output);
    for (const std::string& input : inputs) {
      const std::optional<SampleFile> found = FindSamples(input);
      Require(!found || !fs::equivalent(found->path, output, ignored),
              "{} is an input, and would be overwritten; choose another output", output);
    }
  }
}

RunFiles::RunFiles(const Config& config, const TrainOptions& options)
    : weights(options.weights),
      checkpoint(FollowLinks(config.checkpoint().Now())),
      save(OnRankZero(options.save)),
      metrics(OnRankZero(options.metrics)),
      plot(OnRankZero(options.plot)),
      profile(OnRankZero(options.profile)) {
  Require(!options.resume || !checkpoint.empty(),
          "--resume needs --checkpoint FILE, or a checkpoint path in the job");
  RequireDistinctFiles(config, FilesOfWeights(weights.Now()),
                       {checkpoint.Now(), save.Now(), plot.Now(), metrics.Now(), profile.Now()});
  if (!IsRankZero()) return;
  for (const PinnedPath& output : {save, plot, metrics, profile}) {
    if (!output.empty()) FileLock::RequireFree(output.Now());
  }
  for (const PinnedPath& output : {checkpoint, save, plot}) {
    if (!output.empty()) output.RequireWritable();
  }
  if (!checkpoint.empty()) lock_.emplace(checkpoint.Now());
}

std::vector<std::string> StartFromWeights(nn::Layer& layers,
                                          const std::map<std::string, Tensor>& weights,
                                          const std::string& path) {
  const std::map<std::string, Tensor> own = layers.State();
  std::vector<std::string> missing;
  size_t found = 0;
  for (const auto& [name, tensor] : own) {
    weights.contains(name) ? static_cast<void>(++found) : AddToShortList(missing, name);
  }
  Require(found == own.size() || !IsNamedAsShard(path),
          "{}: is one shard of several, and lacks {}; give their index, such as "
          "model.safetensors.index.json",
          path, fmt::join(missing, ", "));
  Require(found > 0, "{}: has none of the job's weights: {}", path, fmt::join(missing, ", "));
  try {
    layers.LoadState(weights, /*strict=*/false);
  } catch (const InvalidArgument& error) {
    Fail("{}: {}. To train that layer anew, give it another name", path, error.what());
  }
  return missing;
}

void SaveWeights(const nn::Layer& layers, const PinnedPath& file, int64_t step) {
  const std::map<std::string, Tensor> state = layers.State();
  for (const auto& [name, tensor] : state) {
    Require<Error>(All(IsFinite(tensor)).Item<bool>(),
                   "{} is not finite after step {}, so {} is left as it was", name, step,
                   file.name());
  }
  file.Write([&](const fs::path& path) { SaveSafetensors(path, {state, {{"format", "pt"}}}); });
}

}  // namespace cleat::internal::job
