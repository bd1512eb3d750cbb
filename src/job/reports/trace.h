#pragma once

#include <string>
#include <vector>

#include "cleat/device.h"

namespace cleat::internal::job {

// A profile in Chrome's JSON format, which Perfetto opens.
class Trace {
 public:
  // An empty path turns it off. Throws at once if the file cannot be written.
  explicit Trace(std::string path);

  bool is_on() const { return !path_.empty(); }

  // Takes the device's records. Each call becomes a process in the trace, with a track for each
  // stream.
  void Collect(Device& device, const std::string& title);

  // Writes the file, and returns all of the records.
  std::vector<ProfileRecord> Finish() const;

 private:
  struct Part {
    std::string title;
    std::vector<ProfileRecord> records;
  };

  std::string path_;
  std::vector<Part> parts_;
};

}  // namespace cleat::internal::job
