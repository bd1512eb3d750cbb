#include "job/reports/trace.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/os.h"
#include "base/require.h"
#include "job/reports/json.h"

namespace cleat::internal::job {

Trace::Trace(PinnedPath path) : path_(std::move(path)) {
  if (is_on()) path_.RequireWritable();
}

void Trace::Collect(Device& device, const std::string& title) {
  if (is_on()) parts_.push_back({title, device.TakeProfile()});
}

std::vector<ProfileRecord> Trace::Finish() const {
  if (!is_on()) return {};
  std::vector<ProfileRecord> all;
  for (const Part& part : parts_) all.insert(all.end(), part.records.begin(), part.records.end());
  int64_t origin = INT64_MAX;
  for (const ProfileRecord& record : all) origin = std::min(origin, record.start_ns);
  path_.Write([&](const std::filesystem::path& path) { Write(path, origin); });
  return all;
}

void Trace::Write(const std::filesystem::path& path, int64_t origin_ns) const {
  const auto microseconds = [](int64_t nanoseconds) {
    return static_cast<double>(nanoseconds) / 1e3;
  };

  os::FileDraft file(path);
  file.Write(R"({"traceEvents":[)");
  const char* separator = "\n";
  const auto write = [&](const std::string& event) {
    file.Write(std::exchange(separator, ",\n") + event);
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
                    {"ts", microseconds(record.start_ns - origin_ns)},
                    {"dur", microseconds(record.end_ns - record.start_ns)}}));
    }
  }
  file.Write("\n]}\n");
  file.Commit();
}

}  // namespace cleat::internal::job
