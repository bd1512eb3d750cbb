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

// Finds out before the work, not after it, whether the results can be kept. Returns the lock on the
// checkpoint, if this rank writes one.
std::unique_ptr<FileLock> ClaimFiles(const Config& config, const std::string& checkpoint,
                                     const TrainOptions& options);

// Layers that the file lacks stay as they are. Returns the first few of their weights' names.
std::vector<std::string> StartFromWeights(nn::Layer& layers,
                                          const std::map<std::string, Tensor>& weights,
                                          const std::string& path);

void SaveWeights(const nn::Layer& layers, const std::string& path, int64_t step);

}  // namespace cleat::internal::job
