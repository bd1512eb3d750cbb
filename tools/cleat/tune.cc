#include "cleat/tune.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "cleat/error.h"
#include "cleat/job.h"
#include "cleat/log.h"
#include "cleat/platform.h"
#include "cleat/sequence.h"
#include "commands.h"
#include "output.h"
#include "progress.h"

namespace cleat::command {
namespace {

// One precision.
struct Task {
  TuneResult Run(const cleat::TuneOptions& options) const {
    return shapes ? cleat::Tune(device, *shapes, options)
                  : cleat::Tune(device, job::Precision(precision).working, options);
  }

  std::string precision;
  std::shared_ptr<Device> device;
  std::optional<MatMulShapes> shapes = std::nullopt;  // A job's.
  TuneResult result = {};
};

Task StandardTask(const CommonOptions& common, const std::string& name) {
  const job::Precision precision(name.empty() ? "f32" : name);
  return {precision.name,
          OpenDevice(common.device, [&](DeviceSpec& spec) { precision.ApplyTo(spec); })};
}

Task JobTask(const CommonOptions& common, const TuneOptions& options,
             const std::string& precision) {
  const job::JobFile file(options.job,
                          {.device = common.device, .precision = precision, .data = options.data});
  Task task{file.settings().precision, file.OpenDevice()};
  // Ops are the same on every device, and on the CPU nothing has to be compiled first.
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  const std::function<void()> pass = job::MakeTrainingPass(file, cpu);
  Sequence(cpu).Record([&] {
    pass();
    task.shapes = MatMulShapes::Recorded();
  });
  return task;
}

void Print(const Task& task, bool json) {
  const auto rounded = [](double microseconds) { return std::round(microseconds * 100) / 100; };
  for (const auto& [name, before, after, before_us, after_us] : task.result.matmuls) {
    if (json) {
      PrintJson({{"name", name},
                 {"precision", task.precision},
                 {"before_us", rounded(before_us)},
                 {"after_us", rounded(after_us)},
                 {"before", before},
                 {"after", after}});
    } else {
      PrintLine(fmt::format("{:<32} {:<5}{:>12.1f}{:>12.1f}{:>8.2f}  {}", name, task.precision,
                            before_us, after_us, before_us / after_us, after));
    }
  }
  for (const std::string& rejection : task.result.rejections) {
    PrintMessage("passed over " + rejection);
  }
  if (task.shapes || task.result.matmuls.empty()) return;
  const auto has_timed = [&](std::string_view kind) {
    return std::ranges::any_of(
        task.result.matmuls, [&](const TunedMatMul& each) { return each.name.starts_with(kind); });
  };
  const std::string_view left = !task.result.has_ratings  ? "to rate the kernels for other shapes"
                                : !has_timed("attention") ? "for attention or convolutions"
                                : !has_timed("conv")      ? "for convolutions"
                                                          : "";
  if (left.empty()) return;
  PrintMessage(
      fmt::format("in {} there was no time {}; run it again, or for longer", task.precision, left));
}

class TuneCommand {
 public:
  TuneCommand(const CommonOptions& common, const TuneOptions& options)
      : seconds_(options.seconds), json_(common.json) {
    for (const std::string& precision :
         options.precisions.empty() ? std::vector<std::string>{""} : options.precisions) {
      Task& task = tasks_.emplace_back(options.job.empty() ? StandardTask(common, precision)
                                                           : JobTask(common, options, precision));
      task.result = task.Run({.seconds = 0});  // What will fail should do so now.
    }
  }

  void Run() {
    if (!json_) {
      PrintLine(fmt::format("Tuning {} for at most {} s", tasks_[0].result.device, seconds_));
    }
    SetLogHandler([](LogLevel, std::string_view) {});  // Failures are part of the search.
    try {
      for (size_t i = 0; i < tasks_.size() && SecondsLeft() > 0; ++i) {
        const double share = std::max(SecondsLeft(), 0.0) / static_cast<double>(tasks_.size() - i);
        tasks_[i].Run({share, [&](const TuneResult& so_far) { return Follow(tasks_[i], so_far); }});
      }
    } catch (const Error&) {
      PrintResults();  // What it had found until then is saved too.
      throw;
    }
    Conclude();
  }

 private:
  double SecondsLeft() const { return seconds_ - SecondsSince(start_); }

  int64_t KernelsTried() const {
    int64_t tried = 0;
    for (const Task& task : tasks_) tried += task.result.kernels_tried;
    return tried;
  }

  bool Follow(Task& task, const TuneResult& so_far) {
    task.result = so_far;
    const double left = SecondsLeft();
    if (left > 0 && bar_.IsDue()) {
      bar_.Show("tuning", 1 - left / seconds_, fmt::format("{} kernels tried", KernelsTried()),
                left);
    }
    if (left <= 0 && so_far.is_final) ExitWithoutWaiting();
    return true;
  }

  // A driver's compiler may still be at work, and cannot be interrupted.
  [[noreturn]] void ExitWithoutWaiting() const {
    try {
      Conclude();
    } catch (const Error& error) {
      PrintMessage(error.what());
      std::_Exit(1);
    }
    std::_Exit(0);
  }

  // Returns how many matmuls it shows.
  size_t PrintResults() const {
    if (!json_) {
      PrintLine(fmt::format("{:<38}{:>12}{:>12}{:>8}  {}", "shape", "before, us", "after, us",
                            "gain", "kernel"));
    }
    size_t shown = 0;
    for (const Task& task : tasks_) {
      Print(task, json_);
      shown += task.result.matmuls.size();
    }
    return shown;
  }

  void Conclude() const {
    if (PrintResults() == 0) {
      if (!tasks_[0].result.rejections.empty()) throw Error("no matmul was timed; see above");
      throw Error(fmt::format("no matmul was timed in {} s; give more with --seconds", seconds_));
    }
    const TuneResult& first = tasks_[0].result;
    if (json_) {
      PrintJson({{"device", first.device},
                 {"table", first.table},
                 {"kernels_tried", KernelsTried()},
                 {"seconds", SecondsSince(start_)}});
    } else {
      PrintLine(fmt::format("Tried {} kernels, and saved {}", KernelsTried(), first.table));
    }
  }

  const Clock::time_point start_ = Clock::now();
  const double seconds_;
  const bool json_;
  std::vector<Task> tasks_;
  ProgressBar bar_;
};

}  // namespace

void Tune(const CommonOptions& common, const TuneOptions& options) {
  TuneCommand(common, options).Run();
}

}  // namespace cleat::command
