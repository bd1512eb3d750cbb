// The search runs on a thread of its own, because a driver's compiler cannot be interrupted. The
// calling thread reports and saves on time, whatever that is doing.
#include "cleat/tune.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>
#include <mutex>

#include "cleat/device_spec.pb.h"
#include "device/recorder.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/tuning/search.h"

namespace cleat {
namespace internal::opencl {
namespace {

constexpr double kMostSeconds = 86'400;
constexpr double kSecondsBetweenSaves = 10;  // Bounds what a crash or a kill loses.
constexpr double kShareForSearching = 0.98;  // So that it usually ends by itself.
constexpr std::chrono::milliseconds kBetweenReports{50};

OpenclDevice& ForTuning(const std::shared_ptr<Device>& device) {
  Require(device != nullptr, "Tune: the device is null");
  Require(Recorder::Current() == nullptr, "Tune: not possible while a Sequence is being recorded");
  const DeviceSpec& spec = device->spec();
  Require(spec.has_opencl(),
          "Tune: the CPU backend has nothing to tune; name an OpenCL device, such as `opencl`");
  Require(!spec.opencl().tuning_table().empty(),
          "Tune: there is nowhere to save the table; set `tuning_table` in the spec");
  return static_cast<OpenclDevice&>(*device);
}

class Tuner {
 public:
  Tuner(const std::shared_ptr<Device>& device, const TuneOptions& options)
      : device_(ForTuning(device)),
        backend_(Backend::Of(device_)),
        path_(std::filesystem::absolute(device_.spec().opencl().tuning_table())),
        options_(options) {
    Require(options.seconds >= 0 && options.seconds <= kMostSeconds,
            "Tune: seconds must be from 0 to {}, got {}", kMostSeconds, options.seconds);
  }

  TuneResult Run(DType operands) {
    RequireTypeSupported("Tune", operands, backend_.device);
    return Run(StandardTasks(operands, device_));
  }

  TuneResult Run(const std::vector<Op>& ops) {
    for (const Op& op : ops) {
      VisitViews(op, [&](const View& view, Access) {
        RequireTypeSupported("Tune", view.dtype, backend_.device);
      });
    }
    return Run(options_.seconds > 0 ? TasksFor(ops, device_, passed_over_)
                                    : std::vector<SearchTask>());
  }

 private:
  TuneResult Run(const std::vector<SearchTask>& tasks) {
    findings_.resize(tasks.size());
    Save({});  // If it cannot be, say so now.
    Report(ResultOf({}));
    std::future<void> search = std::async(std::launch::async, [&] { SearchAll(tasks); });
    try {
      Watch(search);
    } catch (...) {
      Stop();
      throw;
    }
    TuneResult result = ResultOf(Stop());
    result.is_final = true;
    do {
      result.seconds = SecondsSince(start_);
      Report(result);
    } while (search.wait_for(kBetweenReports) != std::future_status::ready);
    search.get();
    return result;
  }

  void SearchAll(const std::vector<SearchTask>& tasks) {
    const double last_end = kShareForSearching * options_.seconds;
    double shares_left = 0;
    for (const SearchTask& task : tasks) shares_left += task.share;
    for (size_t i = 0; i < tasks.size(); shares_left -= tasks[i++].share) {
      const double now = SecondsSince(start_);
      const double end = now + (last_end - now) * tasks[i].share / shares_left;
      // Ratings are worth more than what follows, and need a whole survey.
      bool owes_ratings = tasks[i].is_standard && !tasks[i].gemms.empty();
      SearchKernels(
          device_, tasks[i],
          [&] { return is_stopped_ || SecondsSince(start_) >= (owes_ratings ? last_end : end); },
          [&](Findings findings) {
            std::erase_if(findings.gemms,
                          [](const GemmFindings& each) { return each.measurements.empty(); });
            owes_ratings = owes_ratings && !findings.overheads;
            const std::lock_guard lock(mutex_);
            findings_[i] = std::move(findings);
          });
    }
  }

  void Watch(const std::future<void>& search) {
    Clock::time_point saved = Clock::now();
    while (search.wait_for(kBetweenReports) != std::future_status::ready && !is_stopped_ &&
           SecondsSince(start_) < options_.seconds) {
      const std::vector<Findings> findings = Snapshot();
      Report(ResultOf(findings));
      if (SecondsSince(saved) < kSecondsBetweenSaves) continue;
      Save(findings);
      saved = Clock::now();
    }
  }

  void Report(const TuneResult& result) {
    if (const auto check = interrupt_check.load()) check();
    if (options_.progress && !options_.progress(result)) is_stopped_ = true;
  }

  // Returns what it has saved.
  std::vector<Findings> Stop() {
    is_stopped_ = true;
    std::vector<Findings> findings = Snapshot();
    Save(findings);
    return findings;
  }

  std::vector<Findings> Snapshot() {
    const std::lock_guard lock(mutex_);
    return findings_;
  }

  void Save(const std::vector<Findings>& all) const {
    Tuning tuning = TuningToExtend(path_, backend_.device);  // Another run may be adding to it too.
    for (const Findings& findings : all) findings.AddTo(tuning, backend_.device.compute_units);
    SaveTuning(path_, backend_.device, tuning);
  }

  TuneResult ResultOf(const std::vector<Findings>& all) const {
    TuneResult result;
    result.device = backend_.device.name;
    result.table = device_.spec().opencl().tuning_table();
    result.seconds = SecondsSince(start_);
    result.rejections = passed_over_;
    for (const Findings& findings : all) {
      for (const GemmFindings& gemm : findings.gemms) {
        const std::optional<Measurement> after = gemm.Best([&](const GemmKernel& kernel) {
          return backend_.dispatcher->Allows(kernel, gemm.problem.type);
        });
        if (!gemm.before || !after) continue;
        result.matmuls.push_back({ToString(gemm.problem), ToString(gemm.before->method),
                                  ToString(after->method), gemm.before->microseconds,
                                  after->microseconds});
      }
      for (const auto& [before, after] : findings.attentions) {
        result.matmuls.push_back({ToString(before.problem), ToString(before.kernel),
                                  ToString(after.kernel), before.microseconds, after.microseconds});
      }
      std::ranges::copy(findings.rejections, std::back_inserter(result.rejections));
      result.kernels_tried += findings.tried;
      result.has_ratings = result.has_ratings || findings.overheads;
    }
    return result;
  }

  const Clock::time_point start_ = Clock::now();
  OpenclDevice& device_;
  const Backend& backend_;
  const std::string path_;  // Absolute, since `progress` may change the working directory.
  const TuneOptions& options_;
  std::vector<std::string> passed_over_;  // Ops that got no task, each with the reason.
  std::atomic<bool> is_stopped_ = false;
  std::mutex mutex_;
  std::vector<Findings> findings_;  // Of each task, under the mutex.
};

}  // namespace
}  // namespace internal::opencl

namespace opencl = internal::opencl;

MatMulShapes MatMulShapes::Recorded() {
  const internal::Recorder* recording = internal::Recorder::Current();
  internal::Require(recording != nullptr, "MatMulShapes::Recorded: call it under Sequence::Record");
  std::vector<internal::Op> ops;
  for (const internal::Step& step : recording->steps) {
    if (!step.op || !opencl::IsTunable(*step.op)) continue;
    VisitViews(ops.emplace_back(*step.op),
               internal::ViewVisitor([](internal::View& view, auto) { view.block = nullptr; }));
  }
  MatMulShapes shapes;
  shapes.ops_ = std::make_shared<const decltype(ops)>(std::move(ops));
  return shapes;
}

TuneResult Tune(const std::shared_ptr<Device>& device, DType dtype, const TuneOptions& options) {
  internal::Require(IsFloating(dtype), "Tune: the type must be floating-point, got {}", dtype);
  return opencl::Tuner(device, options).Run(dtype);
}

TuneResult Tune(const std::shared_ptr<Device>& device, const MatMulShapes& shapes,
                const TuneOptions& options) {
  internal::Require(
      shapes.ops_ && !shapes.ops_->empty(),
      "Tune: no matmul, convolution or attention was recorded, so there is nothing to tune");
  return opencl::Tuner(device, options).Run(*shapes.ops_);
}

}  // namespace cleat
