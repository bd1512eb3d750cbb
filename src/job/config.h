// What a JobFile holds: the message, validated and with its defaults filled in.
#pragma once

#include <filesystem>
#include <memory>

#include "base/message_reader.h"
#include "base/text.h"
#include "cleat/job.h"
#include "job/pinned_path.h"

namespace cleat {
class Job;  // In "cleat/job.pb.h", which is slow to compile.
}  // namespace cleat

namespace cleat::internal::job {

using namespace cleat::job;

class Config {
 public:
  Config(const std::filesystem::path& path, const Overrides& overrides);

  static const Config& Of(const JobFile& file) { return *file.config_; }

  const Job& job() const { return *job_; }
  const Settings& settings() const { return settings_; }
  const MessageOrigin& origin() const { return origin_; }
  std::string device_override() const;
  std::filesystem::path data_folder() const;
  const PinnedPath& checkpoint() const { return checkpoint_; }
  Precision precision() const { return Precision(settings_.precision); }

  // Whether the last layer gives logits, as it does for language too.
  bool classifies() const { return settings_.task != Task::kRegression; }
  bool learns_language() const { return settings_.learns_language(); }
  // What the output calls the samples that are not trained on.
  std::string held_out_name() const { return learns_language() ? "validation" : "test"; }

  // The job, what may be the device's spec file, and the data. They need not exist.
  std::vector<std::string> InputFiles() const;

  // Calls `use`. An InvalidArgument that names no field is reported at the line of `path`.
  template <typename Use>
  auto At(const std::string& path, const Use& use) const {
    return origin_.Locate([&] {
      try {
        return use();
      } catch (const FieldError&) {
        throw;
      } catch (const InvalidArgument& error) {
        throw FieldError(path, error.what());
      }
    });
  }

 private:
  std::shared_ptr<Job> job_;
  Settings settings_;
  MessageOrigin origin_;
  PinnedPath path_;
  std::string device_override_;
  PinnedPath spec_file_;    // If the override names one.
  PinnedPath data_folder_;  // Ends in "/.", since the working directory itself has no name.
  PinnedPath checkpoint_;
};

// Throws if the calling thread is recording: a job waits for results and writes files.
void RequireNotRecording(std::string_view function);

// Throws in a NoGradScope.
void RequireGradEnabled(std::string_view function);

}  // namespace cleat::internal::job
