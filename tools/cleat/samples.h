// A job's data.
#pragma once

#include "cleat/nn/data.h"
#include "model.h"

namespace cleat::command {

// Opens "FILE", "FILE.gz" or the tensor "FILE:NAME", which must hold samples.
TensorFile OpenSamples(const std::filesystem::path& path, std::string_view advice = "");

// Opens a file of the job's kind of text or tokens, as one row of them.
TensorFile OpenTokens(const JobFile& file, const std::filesystem::path& path);

// Reads them all, to see that they are below `count`.
void CheckTokens(const TensorFile& tokens, const std::filesystem::path& path, int64_t count);

struct Samples {
  static Samples ForTraining(const JobFile& file);
  static std::optional<Samples> ForTesting(const JobFile& file);

  // Reads every label, to see that the model has an output for it.
  void Check(const Model& model) const;

  nn::Loader MakeLoader(const std::shared_ptr<Device>& device, int64_t batch_size,
                        std::optional<uint64_t> shuffle_seed) const;

  const JobFile& file;
  std::filesystem::path inputs_path;
  std::filesystem::path labels_path;
  TensorFile inputs;
  TensorFile labels;
};

}  // namespace cleat::command
