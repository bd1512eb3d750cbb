#pragma once

#include <string>
#include <vector>

#include "cleat/device.h"

namespace cleat::command {

// What --profile gives: a trace in Chrome's JSON format, which Perfetto opens, and a table by op.
class Profile {
 public:
  // An empty path turns it off. Throws at once if the file cannot be written.
  explicit Profile(std::string path);

  bool is_on() const { return !path_.empty(); }

  // Takes the device's records. Each call becomes a process in the trace, with a track for each
  // stream.
  void Collect(Device& device, const std::string& title);

  void Finish(bool json) const;

 private:
  struct Part {
    std::string title;
    std::vector<ProfileRecord> records;
  };

  void WriteTrace() const;
  void PrintTable(bool json) const;

  std::string path_;
  std::vector<Part> parts_;
};

}  // namespace cleat::command
