// A job's data.
#pragma once

#include "cleat/nn/data.h"
#include "model.h"

namespace cleat::command {

struct SampleFile {
  std::filesystem::path path;
  std::string tensor;  // Empty unless it was named.
};

// Finds "FILE", "FILE.gz" or the tensor "FILE:NAME".
std::optional<SampleFile> FindSamples(const std::filesystem::path& path);

// Opens one of those, which must hold samples.
TensorFile OpenSamples(const std::filesystem::path& path, std::string_view advice = "");

// Opens a file of the job's kind of text or tokens, as one row of them.
TensorFile OpenTokens(const JobFile& file, const std::filesystem::path& path);

// Reads them all, to see that the model's embedding has them.
void CheckTokens(const TensorFile& tokens, const std::filesystem::path& path, const Model& model);

struct Samples {
  static Samples ForTraining(const JobFile& file);
  static std::optional<Samples> ForTesting(const JobFile& file);

  // Reads every label and token, to see that the model has an output or a vector for it.
  void Check(const Model& model) const;

  nn::Loader MakeLoader(const std::shared_ptr<Device>& device, int64_t batch_size,
                        std::optional<uint64_t> shuffle_seed, nn::Share share) const;

  const JobFile& file;
  std::filesystem::path inputs_path;
  std::filesystem::path labels_path;
  TensorFile inputs;
  TensorFile labels;
};

}  // namespace cleat::command
