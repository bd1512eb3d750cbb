#pragma once

#include <string>
#include <vector>

#include "cleat/device.h"
#include "job/pinned_path.h"

namespace cleat::internal::job {

// A profile in Chrome's JSON format, which Perfetto opens.
class Trace {
 public:
  // An empty path turns it off. Throws at once if the file cannot be written.
  explicit Trace(PinnedPath path);

  bool is_on() const { return !path_.empty(); }

  // Takes the device's records. Each call becomes a process in the trace, with a track for each
  // stream.
  void Collect(Device& device, const std::string& title);

  // Replaces the file, or throws and leaves it. Returns all of the records.
  std::vector<ProfileRecord> Finish() const;

 private:
  struct Part {
    std::string title;
    std::vector<ProfileRecord> records;
  };

  void Write(const std::filesystem::path& path, int64_t origin_ns) const;

  PinnedPath path_;
  std::vector<Part> parts_;
};

}  // namespace cleat::internal::job
