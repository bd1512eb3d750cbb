// The files that a training run starts from and ends in.
#pragma once

#include "cleat/nn/checkpoint.h"
#include "job.h"

namespace cleat::command {

// Empty if there is none.
std::string CheckpointPath(const Job& job, const TrainOptions& options);

// Throws if an output would replace another, or a file that the job or one of `inputs` names. Empty
// names are not given.
void RequireApart(const JobFile& file, std::vector<std::string> inputs,
                  const std::vector<std::string>& outputs);

// Finds out before the work, not after it, whether the results can be kept. Returns the checkpoint
// to resume from, if there is one.
std::optional<nn::Checkpoint> CheckFiles(const JobFile& file, const CommonOptions& common,
                                         const TrainOptions& options);

// Layers that the file lacks stay as they are.
void StartFromWeights(nn::Layer& layers, const std::string& path);

void SaveWeights(const nn::Layer& layers, const std::string& path, int64_t step);

}  // namespace cleat::command
