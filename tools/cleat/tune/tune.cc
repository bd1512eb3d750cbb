// The search runs on a thread of its own, because a driver's compiler cannot be interrupted: when
// the time is up, this one saves what has been found and ends the process.
#include <cmath>
#include <cstdlib>
#include <future>
#include <mutex>

#include "cleat/platform.h"
#include "commands.h"
#include "opencl/gemm/dispatcher.h"
#include "output.h"
#include "tune/problems.h"
#include "tune/search.h"

namespace cleat::command {
namespace {

namespace fs = std::filesystem;
namespace opencl = internal::opencl;
using internal::Require;

constexpr double kSecondsBetweenSaves = 10;  // Bounds what Ctrl-C loses.

Clock::duration Duration(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// One precision.
struct Task {
  std::string precision;
  std::shared_ptr<OpenclDevice> device;
  SearchOptions options;
  Findings findings = {};
};

std::shared_ptr<OpenclDevice> ForTuning(const std::shared_ptr<Device>& device) {
  const DeviceSpec& spec = device->spec();
  Require(spec.has_opencl(),
          "the CPU backend has nothing to tune; name an OpenCL device, as in --device opencl");
  Require(!spec.opencl().tuning_table().empty(),
          "there is nowhere to save the table; set `tuning_table` in the spec");
  return std::static_pointer_cast<OpenclDevice>(device);
}

std::vector<Task> TasksFor(const CommonOptions& common, const TuneOptions& options) {
  std::vector<Task> tasks;
  for (const std::string& name :
       options.precisions.empty() ? std::vector<std::string>{""} : options.precisions) {
    if (options.job.empty()) {
      const Precision precision(name.empty() ? "f32" : name);
      tasks.push_back({precision.name,
                       ForTuning(precision.Open(internal::ReadSpec(common.device))),
                       {StandardProblems(precision.working), /*are_standard=*/true, {}}});
    } else {
      const JobFile file({.job = options.job, .precision = name, .data = options.data});
      tasks.push_back({file.precision().name,
                       ForTuning(file.OpenDevice(common)),
                       {ProblemsOf(file), false, {}}});
    }
    opencl::RequireTypeSupported("tune", Precision(tasks.back().precision).working,
                                 opencl::Backend::Of(*tasks.back().device).device);
  }
  return tasks;
}

// A file that cannot be extended may still be of use to its owner, so it is moved aside.
opencl::Tuning TableToExtend(const std::string& path, const opencl::PhysicalDevice& device) {
  std::error_code error;
  try {
    return opencl::ReadTuning(path, device);
  } catch (const InvalidArgument&) {
    if (!fs::is_regular_file(path, error)) throw;
  }
  std::string aside = path + ".old";
  while (fs::exists(aside, error)) aside += ".old";
  fs::rename(path, aside, error);
  Require<Error>(!error, "cannot move {} aside: {}", path, error.message());
  PrintMessage(fmt::format("moved that file to {}", aside));
  return {};
}

// Returns how many products it shows.
int64_t Report(const Task& task, bool json) {
  const opencl::GemmDispatcher& multiplier = *opencl::Backend::Of(*task.device).dispatcher;
  int64_t shown = 0;
  for (const ProductFindings& product : task.findings.products) {
    const std::optional<Measurement> best = product.Best(
        [&](const GemmKernel& kernel) { return multiplier.Allows(kernel.provider()); });
    if (!product.before || !best) continue;
    ++shown;
    const Measurement& before = *product.before;
    const Measurement& after = *best;
    const auto rounded = [](double microseconds) { return std::round(microseconds * 100) / 100; };
    if (json) {
      PrintJson({{"name", ToString(product.problem)},
                 {"precision", task.precision},
                 {"before_us", rounded(before.microseconds)},
                 {"after_us", rounded(after.microseconds)},
                 {"before", ToString(before.method)},
                 {"after", ToString(after.method)}});
    } else {
      PrintLine(fmt::format("{:<20} {:<5}{:>12.1f}{:>12.1f}{:>8.2f}  {}", ToString(product.problem),
                            task.precision, before.microseconds, after.microseconds,
                            before.microseconds / after.microseconds, ToString(after.method)));
    }
  }
  for (const std::string& rejection : task.findings.rejections) {
    PrintMessage("passed over " + rejection);
  }
  return shown;
}

class Tuner {
 public:
  Tuner(const CommonOptions& common, const TuneOptions& options)
      : seconds_(options.seconds),
        json_(common.json),
        tasks_(TasksFor(common, options)),
        device_(opencl::Backend::Of(*tasks_[0].device).device),
        path_(tasks_[0].device->spec().opencl().tuning_table()) {}

  void Run() {
    Save(tasks_);  // If it cannot be, say so now.
    if (!json_) PrintLine(fmt::format("Tuning {} for at most {} s", device_.name, seconds_));
    SetLogHandler([](LogLevel, std::string_view) {});  // Failures are part of the search.
    std::future<void> search = std::async(std::launch::async, [this] { SearchAll(); });
    bool has_ended = false;
    int status = 0;
    try {
      has_ended = Watch(search);
      Conclude(search, has_ended);
    } catch (const Error& error) {
      if (has_ended) throw;
      PrintMessage(error.what());
      status = 1;
    }
    if (!has_ended) std::_Exit(status);
  }

 private:
  void SearchAll() {
    const Clock::time_point end = start_ + Duration(0.98 * seconds_);
    for (size_t i = 0; i < tasks_.size(); ++i) {
      SearchOptions options = tasks_[i].options;
      options.deadline =
          Clock::now() + (end - Clock::now()) / static_cast<int64_t>(tasks_.size() - i);
      SearchKernels(*tasks_[i].device, options, [&](Findings findings) {
        std::erase_if(findings.products,
                      [](const ProductFindings& each) { return each.measurements.empty(); });
        const std::lock_guard lock(mutex_);
        tasks_[i].findings = std::move(findings);
      });
    }
  }

  std::vector<Task> Snapshot() {
    const std::lock_guard lock(mutex_);
    return tasks_;
  }

  static int64_t Tried(const std::vector<Task>& tasks) {
    int64_t tried = 0;
    for (const Task& task : tasks) tried += task.findings.tried;
    return tried;
  }

  // Returns whether the search ended in time.
  bool Watch(const std::future<void>& search) {
    ProgressBar bar;
    Clock::time_point saved = Clock::now();
    while (search.wait_for(Duration(0.05)) != std::future_status::ready) {
      const double fraction = SecondsSince(start_) / seconds_;
      if (fraction >= 1) return false;
      if (!bar.IsDue()) continue;
      bar.Show("tuning", fraction, fmt::format("{} kernels tried", Tried(Snapshot())),
               seconds_ * (1 - fraction));
      if (SecondsSince(saved) < kSecondsBetweenSaves) continue;
      Save(Snapshot());
      saved = Clock::now();
    }
    return true;
  }

  void Save(const std::vector<Task>& tasks) const {
    opencl::Tuning tuning = TableToExtend(path_, device_);  // Another run may be adding to it too.
    for (const Task& task : tasks) task.findings.AddTo(tuning, device_.compute_units);
    opencl::SaveTuning(path_, device_, tuning);
  }

  // What a failed search had found until then is saved and shown too.
  void Conclude(std::future<void>& search, bool has_ended) {
    const std::vector<Task> tasks = Snapshot();
    Save(tasks);
    if (!json_) {
      PrintLine(fmt::format("{:<26}{:>12}{:>12}{:>8}  {}", "m x n x k", "before, us", "after, us",
                            "gain", "kernel"));
    }
    int64_t products = 0;
    for (const Task& task : tasks) {
      products += Report(task, json_);
      if (task.options.are_standard && !task.findings.products.empty() &&
          !task.findings.overheads) {
        PrintMessage(
            fmt::format("there was no time to rate the {} kernels for other shapes; run it again, "
                        "or for longer",
                        task.precision));
      }
    }
    if (has_ended) search.get();
    Require<Error>(products > 0, "no product was timed in {} s; give more with --seconds",
                   seconds_);
    if (json_) {
      PrintJson({{"device", device_.name},
                 {"table", path_},
                 {"kernels_tried", Tried(tasks)},
                 {"seconds", SecondsSince(start_)}});
    } else {
      PrintLine(fmt::format("Tried {} kernels, and saved {}", Tried(tasks), path_));
    }
  }

  const Clock::time_point start_ = Clock::now();
  const double seconds_;
  const bool json_;
  std::mutex mutex_;  // For the tasks' findings.
  std::vector<Task> tasks_;
  const opencl::PhysicalDevice& device_;
  const std::string path_;
};

}  // namespace

void Tune(const CommonOptions& common, const TuneOptions& options) { Tuner(common, options).Run(); }

}  // namespace cleat::command
