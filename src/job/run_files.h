// The files that a run starts from and ends in.
#pragma once

#include "base/file_lock.h"
#include "cleat/nn/layers.h"
#include "job/config.h"

namespace cleat::internal::job {

// The file, and the shards that it lists if it is an index of those. None if it is missing.
std::vector<std::string> FilesOfWeights(const std::string& path);

// Throws if an output would replace another, or a file that the job or one of `inputs` names. Empty
// names are not given.
void RequireDistinctFiles(const Config& config, std::vector<std::string> inputs,
                          const std::vector<std::string>& outputs);

// The files of a training run. Those that are not given are empty, as are all outputs but the
// checkpoint on other ranks than 0.
class RunFiles {
 public:
  // Finds out before the work, not after it, whether the results can be kept. Locks the checkpoint,
  // if this rank writes one.
  RunFiles(const Config& config, const TrainOptions& options);

  const PinnedPath weights;
  const PinnedPath checkpoint;
  const PinnedPath save;
  const PinnedPath metrics;
  const PinnedPath plot;
  const PinnedPath profile;

 private:
  std::optional<FileLock> lock_;
};

// Layers that the file lacks stay as they are. Returns the first few of their weights' names.
std::vector<std::string> StartFromWeights(nn::Layer& layers,
                                          const std::map<std::string, Tensor>& weights,
                                          const std::string& path);

void SaveWeights(const nn::Layer& layers, const PinnedPath& file, int64_t step);

}  // namespace cleat::internal::job
