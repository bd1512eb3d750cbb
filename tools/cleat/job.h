// Reads a job, and makes its device and optimizer.
#pragma once

#include <filesystem>

#include "cleat/job.pb.h"
#include "cleat/nn/optimizer.h"
#include "commands.h"
#include "precision.h"

namespace cleat::command {

// Empty if the job has none.
const Job::Parallel::Rank& SettingsOfRank(const Job& job, int rank);

class JobFile {
 public:
  // Validates the job, fills in its defaults and applies the command line's overrides.
  explicit JobFile(const JobOptions& options);

  const Job& job() const { return job_; }
  Precision precision() const { return Precision(Job::Precision_Name(job_.precision())); }

  // The rank's own spec chooses the device, or else --device does. The job's seed and other
  // settings that are not a backend's still hold, unless those give their own. `adjust` has the
  // last word.
  std::shared_ptr<Device> OpenDevice(const CommonOptions& common, int rank = 0,
                                     void (*adjust)(DeviceSpec&) = nullptr) const;

  std::unique_ptr<nn::Optimizer> MakeOptimizer(nn::Layer& layers) const;
  nn::Schedule ScheduleFor(int64_t steps_per_epoch) const;

  bool classifies() const { return job_.loss() == Job::CROSS_ENTROPY; }
  bool learns_language() const {
    return job_.data().language_case() != Job::Data::LANGUAGE_NOT_SET;
  }
  // What the output calls the samples that are not trained on.
  std::string held_out_name() const { return learns_language() ? "validation" : "test"; }
  const std::filesystem::path& data_folder() const { return data_folder_; }

  // use(), with what it throws at bad input laid at the door of this field, unless it names one.
  template <typename Use>
  auto At(const std::string& path, const Use& use) const {
    return origin_.Locate([&] {
      try {
        return use();
      } catch (const internal::FieldError&) {
        throw;
      } catch (const InvalidArgument& error) {
        throw internal::FieldError(path, error.what());
      }
    });
  }

 private:
  Job job_;
  internal::MessageOrigin origin_;
  std::filesystem::path data_folder_;
};

}  // namespace cleat::command
