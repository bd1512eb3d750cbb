// The files that a training run starts from and ends in.
#pragma once

#include "base/file_lock.h"
#include "cleat/nn/checkpoint.h"
#include "job.h"

namespace cleat::command {

// Empty if there is none. A link gives the file that it leads to.
std::string CheckpointPath(const Job& job, const TrainOptions& options);

// The file, and the shards that it lists if it is an index of those. None if it is missing.
std::vector<std::string> FilesOfWeights(const std::string& path);

// Throws if an output would replace another, or a file that the job or one of `inputs` names. Empty
// names are not given.
void RequireApart(const JobFile& file, std::vector<std::string> inputs,
                  const std::vector<std::string>& outputs);

// Finds out before the work, not after it, whether the results can be kept. Returns the lock on the
// checkpoint, if this rank writes one.
std::unique_ptr<internal::FileLock> ClaimFiles(const JobFile& file, const CommonOptions& common,
                                               const TrainOptions& options);

// The checkpoint to resume from, if there is one.
std::optional<nn::Checkpoint> FindCheckpoint(const std::string& path, bool may_resume);

// Layers that the file lacks stay as they are.
void StartFromWeights(nn::Layer& layers, const std::map<std::string, Tensor>& weights,
                      const std::string& path);

void SaveWeights(const nn::Layer& layers, const std::string& path, int64_t step);

}  // namespace cleat::command
