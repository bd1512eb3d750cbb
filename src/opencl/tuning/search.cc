#include "opencl/tuning/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "opencl/gemm/dispatcher.h"
#include "opencl/tuning/attention_search.h"

namespace cleat::internal::opencl {
namespace {

constexpr double kLongGemmMicroseconds = 20'000;

constexpr std::array kNumbers = {std::pair{&GemmKernel::m, &Ladders::m},
                                 std::pair{&GemmKernel::n, &Ladders::n},
                                 std::pair{&GemmKernel::k, &Ladders::k},
                                 std::pair{&GemmKernel::each_m, &Ladders::each_m},
                                 std::pair{&GemmKernel::each_n, &Ladders::each_n},
                                 std::pair{&GemmKernel::vector_width, &Ladders::vector_width},
                                 std::pair{&GemmKernel::stages, &Ladders::stages}};

// In doublings of their numbers.
double Distance(const GemmKernel& a, const GemmKernel& b) {
  double sum = 0;
  for (const auto& [number, ladder] : kNumbers) {
    sum += std::fabs(std::log2((a.*number + 0.5) / (b.*number + 0.5)));
  }
  return sum;
}

class Search {
 public:
  Search(OpenclDevice& device, const SearchTask& task, const std::function<bool()>& is_over,
         const std::function<void(const Findings&)>& publish)
      : device_(device),
        backend_(Backend::Of(device)),
        task_(task),
        is_over_(is_over),
        publish_(publish) {}

  void Run() {
    MeasureMethodsInUse();
    if (trials_.empty()) return;
    for (const GemmKernel& kernel : KnownKernels()) Survey(kernel);
    if (is_over_() || findings_.gemms[0].measurements.empty()) return;
    // The smallest standard Gemm is all launch.
    if (task_.is_standard)
      findings_.overheads = {1000 * findings_.gemms[0].Best().microseconds,
                             CopiedBytesPerNanosecond(device_)};
    publish_(findings_);

    const GemmClass type = findings_.type;
    for (const GemmFamily* family : GemmFamilies()) {
      if ((family->traits.provider == GemmProvider::kTensorCores) != type.tensor_cores) continue;
      if (type.has_im2col && !family->TakesIm2col(type.operands)) continue;
      Climb& climb = climbs_.emplace_back(Climb{family, CandidatesOf(*family, type.operands)});
      std::erase_if(climb.kernels, [&](const GemmKernel& kernel) {
        return !Fits(kernel, type.operands, backend_.device);
      });
    }
    while (!is_over_() && !climbs_.empty()) {
      const auto climb = std::ranges::min_element(
          climbs_, {}, [&](const Climb& each) { return Reluctance(each); });
      const Clock::time_point start = Clock::now();
      const bool goes_on = Step(*climb);
      climb->seconds += SecondsSince(start);
      if (!goes_on) climbs_.erase(climb);
    }
  }

 private:
  struct Climb {
    const GemmFamily* family;
    std::vector<GemmKernel> kernels;
    double seconds = 0;
    size_t steps = 0;
  };

  // Returns whether it worked.
  bool Measure(size_t which, const GemmMethod& method) {
    GemmFindings& gemm = findings_.gemms[which];
    const auto is_known = [&](const Measurement& each) { return each.method == method; };
    if (std::ranges::any_of(gemm.measurements, is_known)) return true;
    if (is_over_() || rejected_.contains(method.kernel)) return false;
    tried_.insert(method.kernel);
    findings_.tried = std::ssize(tried_);
    const double mark = gemm.measurements.empty() ? INFINITY : gemm.Best().microseconds;
    bool works = false;
    try {
      gemm.measurements.push_back({method, trials_[which].Microseconds(method, mark)});
      works = true;
    } catch (const OutOfMemory&) {  // For its scratch, which says nothing of the kernel.
    } catch (const WrongResult& error) {
      findings_.wrong.push_back(method.kernel);
      Reject(method.kernel, error.what());
    } catch (const DeviceFailure& error) {
      Reject(method.kernel, error.what());
    }
    publish_(findings_);
    return works;
  }

  void Reject(const GemmKernel& kernel, std::string_view why) {
    rejected_.insert(kernel);
    std::erase(findings_.surveyed, kernel);
    findings_.rejections.push_back(fmt::format("{}: {}", ToString(kernel), why));
    for (GemmFindings& gemm : findings_.gemms) {
      std::erase_if(gemm.measurements,
                    [&](const Measurement& each) { return each.method.kernel == kernel; });
    }
  }

  // With the splits that come to one, two, four... work-groups for each compute unit.
  void MeasureSplits(size_t which, const GemmKernel& kernel) {
    const GemmProblem& problem = trials_[which].problem();
    const int64_t units = backend_.device.compute_units;
    const int most = MostParts(problem, kernel, units);
    if (!Measure(which, {kernel})) return;
    const GemmFindings& gemm = findings_.gemms[which];
    for (int64_t groups = units / 2; groups <= 8 * units; groups += std::max<int64_t>(groups, 1)) {
      const auto parts =
          static_cast<int>(std::min<int64_t>(groups / TileCount(problem, kernel), most));
      if (parts < 2) continue;
      if (!Measure(which, {kernel, parts})) return;
      if (gemm.measurements.back().microseconds > 1.3 * gemm.BestOf(kernel)->microseconds) break;
    }
  }

  void MeasureMethodsInUse() {
    std::vector<TrialShape> shapes = task_.gemms;
    std::ranges::stable_sort(shapes, {},
                             [](const TrialShape& each) { return each.problem.multiply_adds(); });
    for (const TrialShape& wanted : shapes) {
      if (is_over_()) return;
      try {
        trials_.emplace_back(device_, wanted);
      } catch (const OutOfMemory& error) {
        if (task_.is_standard && trials_.empty()) throw;
        if (task_.is_standard) return;
        // A job holds few of its operands at once, and the trials hold them all.
        findings_.rejections.push_back(
            fmt::format("{}: {}", ToString(wanted.problem), error.what()));
        publish_(findings_);
        continue;
      }
      findings_.type = trials_.back().problem().type;
      findings_.gemms.push_back({trials_.back().problem()});
      GemmFindings& gemm = findings_.gemms.back();
      for (const GemmMethod& method : backend_.dispatcher->MethodsFor(trials_.back().problem())) {
        if (!backend_.dispatcher->Allows(method.kernel, findings_.type)) continue;
        if (!Measure(trials_.size() - 1, method)) continue;
        gemm.before = gemm.measurements[0];
        publish_(findings_);
        break;
      }
      if (task_.is_standard && gemm.before && gemm.before->microseconds > kLongGemmMicroseconds) {
        return;
      }
    }
  }

  // Every kernel that is rated, and the choice of each other provider. CLBlast's come last, since
  // they are the slowest to build.
  std::vector<GemmKernel> KnownKernels() const {
    std::vector<GemmKernel> kernels;
    for (const Trial& trial : trials_) {
      const bool tensor_cores = trial.problem().type.tensor_cores;
      bool is_rated = true;
      std::set<GemmProvider> seen;
      for (const auto& [kernel, parts] : backend_.dispatcher->MethodsFor(trial.problem())) {
        const bool is_first = seen.insert(kernel.provider()).second;
        const bool is_wanted = tensor_cores ? kernel.provider() == GemmProvider::kTensorCores ||
                                                  (is_first && seen.size() == 1)
                                            : is_rated || is_first || kernel.is_plain_clblast();
        if (is_wanted && std::ranges::count(kernels, kernel) == 0) kernels.push_back(kernel);
        is_rated = is_rated && !kernel.is_plain_clblast();
      }
    }
    std::stable_partition(kernels.begin(), kernels.end(), [](const GemmKernel& kernel) {
      return kernel.provider() != GemmProvider::kClblast;
    });
    return kernels;
  }

  void Survey(const GemmKernel& kernel) {
    for (size_t which = 0; which < trials_.size(); ++which) {
      MeasureSplits(which, kernel);
      const GemmFindings& gemm = findings_.gemms[which];
      const std::optional<Measurement> own = gemm.BestOf(kernel);
      if (own &&
          own->microseconds > std::max(kLongGemmMicroseconds, 3 * gemm.Best().microseconds)) {
        break;
      }
    }
    if (is_over_() || rejected_.contains(kernel)) return;
    if (std::ranges::count(findings_.surveyed, kernel) == 0) findings_.surveyed.push_back(kernel);
  }

  // Families share the time, and one that lags far behind on the larger Gemms gets little.
  double Reluctance(const Climb& climb) const {
    double lag = INFINITY;
    for (size_t which = trials_.size() / 2; which < trials_.size(); ++which) {
      const GemmFindings& gemm = findings_.gemms[which];
      const std::optional<Measurement> own = gemm.BestOf(*climb.family);
      if (own) lag = std::min(lag, own->microseconds / gemm.Best().microseconds);
    }
    return (climb.seconds + 1) * std::pow(std::isinf(lag) && climb.steps < 3 ? 1 : lag, 2);
  }

  // Tries the nearest new kernel to the family's best on one Gemm, taking them in turn from the
  // largest, and surveys it if it is better. Returns false once there is none.
  bool Step(Climb& climb) {
    for (size_t passed = 0; passed < trials_.size(); ++passed) {
      const size_t which = trials_.size() - 1 - climb.steps++ % trials_.size();
      const GemmFindings& gemm = findings_.gemms[which];
      const std::optional<Measurement> best = gemm.BestOf(*climb.family);
      const bool is_all_launch = best && findings_.overheads &&
                                 1000 * best->microseconds < 1.3 * findings_.overheads->launch_ns;
      if (is_all_launch) continue;
      const GemmKernel centre =
          best ? best->method.kernel
               : climb.family->Seed(gemm.problem.type.operands, backend_.device);
      std::optional<GemmKernel> next;
      for (const GemmKernel& kernel : climb.kernels) {
        if (next && Distance(kernel, centre) >= Distance(*next, centre)) continue;
        if (!rejected_.contains(kernel) && !stepped_.contains({which, kernel}) &&
            !gemm.BestOf(kernel)) {
          next = kernel;
        }
      }
      if (!next) continue;
      stepped_.emplace(which, *next);
      MeasureSplits(which, *next);
      const std::optional<Measurement> now = gemm.BestOf(*climb.family);
      if (now && now->method.kernel == *next) Survey(*next);
      return true;
    }
    return false;
  }

  OpenclDevice& device_;
  const Backend& backend_;
  const SearchTask& task_;
  const std::function<bool()>& is_over_;
  const std::function<void(const Findings&)>& publish_;
  std::deque<Trial> trials_;  // One for each of the findings' Gemms.
  Findings findings_;
  std::vector<Climb> climbs_;
  std::set<GemmKernel> tried_;
  std::set<GemmKernel> rejected_;
  std::set<std::pair<size_t, GemmKernel>> stepped_;
};

}  // namespace

std::vector<GemmKernel> CandidatesOf(const GemmFamily& family, DType operands) {
  const Ladders ladders = family.Candidates();
  std::vector<GemmKernel> kernels = {{&family}};
  for (const auto& [number, ladder] : kNumbers) {
    std::vector<GemmKernel> more;
    for (GemmKernel kernel : kernels) {
      for (const int value : ladders.*ladder) {
        kernel.*number = value;
        more.push_back(kernel);
      }
    }
    kernels = std::move(more);
  }
  std::erase_if(kernels, [&](const GemmKernel& kernel) { return !IsWellFormed(kernel, operands); });
  return kernels;
}

void SearchKernels(OpenclDevice& device, const SearchTask& task,
                   const std::function<bool()>& is_over,
                   const std::function<void(const Findings&)>& publish) {
  if (task.gemms.empty()) return SearchAttentionKernels(device, task, is_over, publish);
  Search(device, task, is_over, publish).Run();
}

}  // namespace cleat::internal::opencl
