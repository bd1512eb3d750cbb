#include "run_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/os.h"
#include "base/text.h"
#include "cleat/cleat.h"
#include "output.h"
#include "ranks.h"
#include "samples.h"
#include "tensor/files/files.h"
#include "tensor/files/shards.h"

namespace cleat::command {

namespace fs = std::filesystem;
namespace os = internal::os;
using internal::Require;

namespace {

// As "model-00001-of-00003.safetensors" is.
bool IsNamedAsShard(const fs::path& path) {
  const std::string stem = path.stem();
  const size_t count = stem.find_last_not_of("0123456789") + 1;
  return stem.substr(0, count).ends_with("-of-") && std::atoi(stem.c_str() + count) > 1;
}

}  // namespace

std::string CheckpointPath(const Job& job, const TrainOptions& options) {
  return internal::FollowLinks(options.checkpoint.empty() ? job.checkpoint().path()
                                                          : options.checkpoint);
}

std::vector<std::string> FilesOfWeights(const std::string& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  std::vector files = {path};
  internal::TensorReader reader(path);
  for (const auto& [shard, names] : ReadShardIndex(reader, fs::path(path).parent_path()))
    files.push_back(shard);
  return files;
}

void RequireApart(const JobFile& file, std::vector<std::string> inputs,
                  const std::vector<std::string>& outputs) {
  const Job::Data& data = file.job().data();
  for (const std::string& name :
       {data.train_inputs(), data.train_labels(), data.test_inputs(), data.test_labels(),
        data.text(), data.tokens(), data.validation()}) {
    if (!name.empty()) inputs.push_back(file.data_folder() / name);
  }
  std::error_code ignored;
  std::vector<fs::path> seen;
  for (const std::string& output : outputs) {
    if (output.empty()) continue;
    seen.push_back(fs::weakly_canonical(fs::absolute(internal::FollowLinks(output)), ignored));
    Require(std::ranges::count(seen, seen.back()) == 1 || seen.back().empty(),
            "{} is given for two outputs", output);
    for (const std::string& input : inputs) {
      const std::optional<SampleFile> found = FindSamples(input);
      Require(!found || !fs::equivalent(found->path, output, ignored),
              "{} is an input, and would be overwritten; choose another output", output);
    }
  }
}

std::unique_ptr<internal::FileLock> ClaimFiles(const JobFile& file, const CommonOptions& common,
                                               const TrainOptions& options) {
  const std::string path = CheckpointPath(file.job(), options);
  Require(!options.resume || !path.empty(),
          "--resume needs --checkpoint FILE, or a checkpoint path in the job");
  std::vector<std::string> inputs = FilesOfWeights(options.weights);
  inputs.insert(inputs.end(), {options.job.job, common.device});
  RequireApart(file, inputs, {path, options.save, options.plot, options.metrics, common.profile});
  if (!IsLeader()) return nullptr;
  for (const std::string& output : {options.save, options.plot, options.metrics, common.profile}) {
    if (!output.empty()) internal::FileLock::RequireFree(output);
  }
  for (const std::string& output : {path, options.save, options.plot}) {
    if (!output.empty()) os::FileDraft{output};
  }
  return path.empty() ? nullptr : std::make_unique<internal::FileLock>(path);
}

std::optional<nn::Checkpoint> FindCheckpoint(const std::string& path, bool may_resume) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    Require(may_resume, "{} exists. Add --resume to go on from it, or remove it to start anew",
            path);
    return nn::Checkpoint(OpenDevice("cpu"), path);
  }
  if (may_resume && IsLeader())
    PrintMessage(fmt::format("there is no {} yet, so this starts anew", path));
  return std::nullopt;
}

void StartFromWeights(nn::Layer& layers, const std::map<std::string, Tensor>& weights,
                      const std::string& path) {
  const std::map<std::string, Tensor> own = layers.State();
  std::vector<std::string> missing;
  size_t found = 0;
  for (const auto& [name, tensor] : own) {
    weights.contains(name) ? static_cast<void>(++found) : internal::AddToShortList(missing, name);
  }
  Require(found == own.size() || !IsNamedAsShard(path),
          "{}: is one shard of several, and lacks {}; give their index, such as "
          "model.safetensors.index.json",
          path, fmt::join(missing, ", "));
  Require(found > 0, "{}: has none of the job's weights: {}", path, fmt::join(missing, ", "));
  try {
    layers.LoadState(weights, /*strict=*/false);
  } catch (const InvalidArgument& error) {
    internal::Fail("{}: {}. To train that layer anew, give it another name", path, error.what());
  }
  if (found < own.size() && IsLeader())
    PrintMessage(fmt::format("not in {}, and so new: {}", path, fmt::join(missing, ", ")));
}

void SaveWeights(const nn::Layer& layers, const std::string& path, int64_t step) {
  const std::map<std::string, Tensor> state = layers.State();
  for (const auto& [name, tensor] : state) {
    Require<Error>(All(IsFinite(tensor)).Item<bool>(),
                   "{} is not finite after step {}, so {} is left as it was", name, step, path);
  }
  SaveSafetensors(path, {state, {{"format", "pt"}}});
}

}  // namespace cleat::command
