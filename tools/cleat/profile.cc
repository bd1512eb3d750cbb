#include "profile.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "base/require.h"
#include "output.h"

namespace cleat::command {

Profile::Profile(std::string path) : path_(std::move(path)) {
  if (!is_on()) return;
  // Appending leaves an earlier trace whole if this run fails.
  std::error_code ignored;
  const bool existed = std::filesystem::exists(path_, ignored);
  internal::Require(std::ofstream(path_, std::ios::app).is_open(),
                    "{}: cannot write the profile there", path_);
  if (!existed) std::filesystem::remove(path_, ignored);
}

void Profile::Collect(Device& device, const std::string& title) {
  if (is_on()) parts_.push_back({title, device.TakeProfile()});
}

void Profile::Finish(bool json) const {
  if (!is_on()) return;
  WriteTrace();
  PrintTable(json);
}

void Profile::WriteTrace() const {
  int64_t origin = INT64_MAX;
  for (const Part& part : parts_) {
    for (const ProfileRecord& record : part.records) origin = std::min(origin, record.start_ns);
  }
  const auto microseconds = [](int64_t nanoseconds) {
    return static_cast<double>(nanoseconds) / 1e3;
  };

  std::ofstream file(path_);
  file << R"({"traceEvents":[)";
  const char* separator = "\n";
  const auto write = [&](const std::string& event) {
    file << std::exchange(separator, ",\n") << event;
  };
  const auto name = [&](const char* what, size_t process, int stream, const std::string& text) {
    write(fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{}}})", what, process,
                      stream, ToJson({{"name", text}})));
  };
  for (size_t process = 1; process <= parts_.size(); ++process) {
    name("process_name", process, 0, parts_[process - 1].title);
    std::set<int> streams;
    for (const ProfileRecord& record : parts_[process - 1].records) {
      // Perfetto takes thread 0 for the kernel's idle task.
      const int track = record.stream + 1;
      if (streams.insert(track).second)
        name("thread_name", process, track, fmt::format("stream {}", record.stream));
      write(ToJson({{"ph", "X"},
                    {"name", record.name},
                    {"cat", record.kind},
                    {"pid", static_cast<int64_t>(process)},
                    {"tid", int64_t{track}},
                    {"ts", microseconds(record.start_ns - origin)},
                    {"dur", microseconds(record.end_ns - record.start_ns)}}));
    }
  }
  file << "\n]}\n";
  file.close();
  internal::Require<Error>(file.good(), "{}: writing the profile failed", path_);
}

// With --json it goes to standard error, so that the results keep their form.
void Profile::PrintTable(bool json) const {
  struct Total {
    double nanoseconds = 0;
    double bytes = 0;
    double operations = 0;
    int64_t calls = 0;
  };
  std::map<std::string, Total> totals;
  double all = 0;
  for (const Part& part : parts_) {
    for (const ProfileRecord& record : part.records) {
      Total& total = totals[fmt::format("{} ({})", record.name, record.kind)];
      total.nanoseconds += static_cast<double>(record.end_ns - record.start_ns);
      total.bytes += static_cast<double>(record.bytes);
      total.operations += static_cast<double>(record.operations);
      ++total.calls;
      all += static_cast<double>(record.end_ns - record.start_ns);
    }
  }
  std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) {
    return a.second.nanoseconds > b.second.nanoseconds;
  });

  size_t width = 0;
  for (const auto& [op, total] : rows) width = std::max(width, op.size());
  std::string table = fmt::format(
      "The trace is in {}; ui.perfetto.dev opens it.\n{:<{}}{:>8}{:>12}{:>7}{:>11}{:>9}{:>9}",
      path_, "op", width, "calls", "total ms", "share", "mean us", "GB/s", "TFLOP/s");
  for (const auto& [op, total] : rows) {
    const double time = std::max(total.nanoseconds, 1.0);
    const auto rate = [](double value, int digits) {
      return value > 0 ? fmt::format("{:.{}f}", value, digits) : "-";
    };
    table += fmt::format("\n{:<{}}{:>8}{:>12.2f}{:>6.1f}%{:>11.1f}{:>9}{:>9}", op, width,
                         total.calls, time / 1e6, 100 * time / std::max(all, 1.0),
                         time / 1e3 / static_cast<double>(total.calls), rate(total.bytes / time, 1),
                         rate(total.operations / time / 1e3, 3));
  }
  json ? PrintMessage(table) : PrintLine(table);
}

}  // namespace cleat::command
