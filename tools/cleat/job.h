// Reads a job, and builds what it describes.
#pragma once

#include <filesystem>

#include "cleat/job.pb.h"
#include "cleat/nn/data.h"
#include "cleat/nn/layers.h"
#include "commands.h"
#include "precision.h"

namespace cleat::command {

struct DataSet {
  nn::Batch train;
  nn::Batch test;
};

class JobFile {
 public:
  // Validates the job, fills in its defaults and applies the command line's overrides.
  explicit JobFile(const TrainOptions& options);

  const Job& job() const { return job_; }
  Precision precision() const { return Precision(Job::Precision_Name(job_.precision())); }

  // --device, if given, chooses the device. The job's seed and other settings that are
  // not a backend's still hold, unless it gives its own.
  std::shared_ptr<Device> OpenDevice(const CommonOptions& common) const;

  // Also checks that the layers take these samples and give a logit for every label.
  DataSet LoadData(const std::shared_ptr<Device>& device) const;

  std::unique_ptr<nn::Layer> BuildModel(const std::shared_ptr<Device>& device,
                                        const DataSet& data) const;

 private:
  // The shape of a sample before each layer, and after the last.
  std::vector<Shape> SampleShapes(const Tensor& inputs) const;

  Job job_;
  internal::MessageOrigin origin_;
  std::filesystem::path data_folder_;
};

}  // namespace cleat::command
