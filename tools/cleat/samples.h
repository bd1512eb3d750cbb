// A job's data.
#pragma once

#include "cleat/nn/data.h"
#include "model.h"

namespace cleat::command {

// Opens "FILE", "FILE.gz" or the tensor "FILE:NAME", which must hold samples.
TensorFile OpenSamples(const std::filesystem::path& path, std::string_view advice = "");

// For training, or for testing.
struct Samples {
  Samples(const JobFile& job_file, const std::string& inputs_name, const std::string& labels_name);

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
