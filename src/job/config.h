// What a JobFile holds: the message, validated and with its defaults filled in.
#pragma once

#include <filesystem>
#include <memory>

#include "base/message_reader.h"
#include "base/text.h"
#include "cleat/job.h"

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
  const std::string& device_override() const { return device_override_; }
  const std::filesystem::path& data_folder() const { return data_folder_; }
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
  std::string device_override_;
  std::filesystem::path data_folder_;
};

}  // namespace cleat::internal::job
