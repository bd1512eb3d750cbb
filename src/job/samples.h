// A job's data.
#pragma once

#include "cleat/nn/data.h"
#include "job/model.h"

namespace cleat::internal::job {

struct SampleFile {
  std::filesystem::path path;
  std::string tensor;  // Empty unless it was named.
};

// Finds "FILE", "FILE.gz" or the tensor "FILE:NAME".
std::optional<SampleFile> FindSamples(const std::filesystem::path& path);

// Opens one of those, which must hold samples.
TensorFile OpenSamples(const std::filesystem::path& path, std::string_view advice = "");

// Opens a file of the job's kind of text or tokens, as one row of them.
TensorFile OpenTokens(const Config& config, const std::filesystem::path& path);

// Hands `take` the values in order, a piece at a time with the number of its first, until it
// returns false.
void ReadValues(const TensorFile& file,
                const std::function<bool(int64_t, std::span<double>)>& take);

// Reads them all, to see that the model's embedding has them.
void CheckTokens(const TensorFile& tokens, const std::filesystem::path& path, const Model& model);

struct Samples {
  static Samples ForTraining(const Config& config);
  std::optional<Samples> HeldOut() const;  // From those for training.

  // Reads every label and token, to see that the model has an output or a vector for it.
  void Check(const Model& model) const;

  // Says which is the first sample with a NaN or an infinity; empty if none has one.
  std::string FindNonFinite() const;

  nn::Loader MakeLoader(const std::shared_ptr<Device>& device, int64_t batch_size,
                        std::optional<uint64_t> shuffle_seed, nn::Share share) const;

  const Config& config;
  std::filesystem::path inputs_path;
  std::filesystem::path labels_path;
  TensorFile inputs;
  TensorFile labels;
  // For text or tokens: those that the samples are cut from, and all of their file.
  std::optional<TensorFile> tokens = std::nullopt;
  std::optional<TensorFile> whole_file = std::nullopt;
};

}  // namespace cleat::internal::job
