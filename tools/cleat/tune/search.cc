#include "tune/search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "cleat/functions.h"
#include "opencl/gemm/dispatcher.h"
#include "tune/candidates.h"
#include "tune/trial.h"

namespace cleat::command {
namespace {

using internal::opencl::Backend;
using internal::opencl::GemmProvider;

constexpr double kLongProductMicroseconds = 20'000;

class Search {
 public:
  Search(OpenclDevice& device, const SearchOptions& options,
         const std::function<void(const Findings&)>& publish)
      : device_(device), backend_(Backend::Of(device)), options_(options), publish_(publish) {}

  void Run() {
    MeasureMethodsInUse();
    if (trials_.empty()) return;
    for (const GemmKernel& kernel : KnownKernels()) Survey(kernel);
    if (IsOver() || findings_.products[0].measurements.empty()) return;
    if (options_.are_standard) findings_.overheads = MeasureOverheads();
    publish_(findings_);

    const internal::opencl::GemmClass type = findings_.type;
    using enum Family;
    for (const Family family : type.tensor_cores ? std::vector{kWgmma, kMma}
                                                 : std::vector{kDirect, kPortable, kClblast}) {
      climbs_[family].kernels = KernelsOf(family, type.operands, backend_.device);
    }
    while (!IsOver() && !climbs_.empty()) {
      const auto climb = std::ranges::min_element(
          climbs_, {}, [&](const auto& each) { return Reluctance(each.first, each.second); });
      const Clock::time_point start = Clock::now();
      const bool goes_on = Step(climb->first, climb->second);
      climb->second.seconds += SecondsSince(start);
      if (!goes_on) climbs_.erase(climb);
    }
  }

 private:
  struct Climb {
    std::vector<GemmKernel> kernels;
    double seconds = 0;
    size_t steps = 0;
  };

  bool IsOver() const { return Clock::now() >= options_.deadline; }

  // Returns whether it worked.
  bool Measure(size_t which, const GemmMethod& method) {
    ProductFindings& product = findings_.products[which];
    const auto is_known = [&](const Measurement& each) { return each.method == method; };
    if (std::ranges::any_of(product.measurements, is_known)) return true;
    if (IsOver() || rejected_.contains(method.kernel)) return false;
    tried_.insert(method.kernel);
    findings_.tried = std::ssize(tried_);
    const double mark = product.measurements.empty() ? INFINITY : product.Best().microseconds;
    bool works = false;
    try {
      product.measurements.push_back({method, trials_[which].Microseconds(method, mark)});
      works = true;
    } catch (const OutOfMemory&) {  // For its scratch, which says nothing of the kernel.
    } catch (const WrongProduct& error) {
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
    for (ProductFindings& product : findings_.products) {
      std::erase_if(product.measurements,
                    [&](const Measurement& each) { return each.method.kernel == kernel; });
    }
  }

  // With the splits that come to one, two, four... work-groups for each compute unit.
  void MeasureSplits(size_t which, const GemmKernel& kernel) {
    const GemmProblem& problem = trials_[which].problem();
    const int64_t units = backend_.device.compute_units;
    const int most = MostParts(problem, kernel, units);
    if (!Measure(which, {kernel})) return;
    const ProductFindings& product = findings_.products[which];
    for (int64_t groups = units / 2; groups <= 8 * units; groups += std::max<int64_t>(groups, 1)) {
      const auto parts =
          static_cast<int>(std::min<int64_t>(groups / TileCount(problem, kernel), most));
      if (parts < 2) continue;
      if (!Measure(which, {kernel, parts})) return;
      if (product.measurements.back().microseconds > 1.3 * product.BestOf(kernel)->microseconds)
        break;
    }
  }

  void MeasureMethodsInUse() {
    std::vector<GemmProblem> problems = options_.problems;
    std::ranges::stable_sort(problems, {}, &GemmProblem::multiply_adds);
    for (const GemmProblem& wanted : problems) {
      if (IsOver()) return;
      try {
        trials_.emplace_back(device_, wanted);
      } catch (const OutOfMemory&) {
        if (options_.are_standard && !trials_.empty()) return;
        throw;
      }
      findings_.type = trials_.back().problem().type;
      findings_.products.push_back({trials_.back().problem()});
      ProductFindings& product = findings_.products.back();
      for (const GemmMethod& method : backend_.dispatcher->MethodsFor(trials_.back().problem())) {
        if (!backend_.dispatcher->Allows(method.kernel.provider())) continue;
        if (!Measure(trials_.size() - 1, method)) continue;
        product.before = product.measurements[0];
        publish_(findings_);
        break;
      }
      if (options_.are_standard && product.before &&
          product.before->microseconds > kLongProductMicroseconds) {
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
      const ProductFindings& product = findings_.products[which];
      const std::optional<Measurement> own = product.BestOf(kernel);
      if (own &&
          own->microseconds > std::max(kLongProductMicroseconds, 3 * product.Best().microseconds)) {
        break;
      }
    }
    if (IsOver() || rejected_.contains(kernel)) return;
    if (std::ranges::count(findings_.surveyed, kernel) == 0) findings_.surveyed.push_back(kernel);
  }

  // The smallest standard product is all launch.
  internal::opencl::Overheads MeasureOverheads() {
    const MemoryStats memory = device_.memory_stats();
    const size_t bytes = std::clamp<size_t>((memory.limit - memory.in_use) / 8, 1, 32 << 20);
    Block* from = device_.NewBlock(bytes);
    Block* to = device_.NewBlock(bytes);
    double least = INFINITY;
    for (int round = 0; round < 4; ++round) {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < 4; ++i) device_.CopyDataToFrom(to, from, bytes, kDeviceToDevice, 0, 0);
      device_.Sync();
      least = std::min(least, SecondsSince(start) / 4);
    }
    device_.FreeBlock(from);
    device_.FreeBlock(to);
    return {1000 * findings_.products[0].Best().microseconds,
            2 * static_cast<double>(bytes) / least / 1e9};
  }

  // Families share the time, and one that lags far behind on the larger products gets little.
  double Reluctance(Family family, const Climb& climb) const {
    double lag = INFINITY;
    for (size_t which = trials_.size() / 2; which < trials_.size(); ++which) {
      const ProductFindings& product = findings_.products[which];
      const std::optional<Measurement> own = product.BestOf(family);
      if (own) lag = std::min(lag, own->microseconds / product.Best().microseconds);
    }
    return (climb.seconds + 1) * std::pow(std::isinf(lag) && climb.steps < 3 ? 1 : lag, 2);
  }

  // Tries the nearest new kernel to the family's best on one product, taking them in turn from the
  // largest, and surveys it if it is better. Returns false once there is none.
  bool Step(Family family, Climb& climb) {
    for (size_t passed = 0; passed < trials_.size(); ++passed) {
      const size_t which = trials_.size() - 1 - climb.steps++ % trials_.size();
      const ProductFindings& product = findings_.products[which];
      const std::optional<Measurement> best = product.BestOf(family);
      const bool is_all_launch = best && findings_.overheads &&
                                 1000 * best->microseconds < 1.3 * findings_.overheads->launch_ns;
      if (is_all_launch) continue;
      const GemmKernel centre =
          best ? best->method.kernel
               : SeedOf(family, product.problem.type.operands, backend_.device);
      std::optional<GemmKernel> next;
      for (const GemmKernel& kernel : climb.kernels) {
        if (next && Distance(kernel, centre) >= Distance(*next, centre)) continue;
        if (!rejected_.contains(kernel) && !stepped_.contains({which, kernel}) &&
            !product.BestOf(kernel)) {
          next = kernel;
        }
      }
      if (!next) continue;
      stepped_.emplace(which, *next);
      MeasureSplits(which, *next);
      const std::optional<Measurement> now = product.BestOf(family);
      if (now && now->method.kernel == *next) Survey(*next);
      return true;
    }
    return false;
  }

  OpenclDevice& device_;
  const Backend& backend_;
  const SearchOptions& options_;
  const std::function<void(const Findings&)>& publish_;
  std::deque<Trial> trials_;  // One for each of the findings' products.
  Findings findings_;
  std::map<Family, Climb> climbs_;
  std::set<GemmKernel> tried_;
  std::set<GemmKernel> rejected_;
  std::set<std::pair<size_t, GemmKernel>> stepped_;
};

}  // namespace

void SearchKernels(OpenclDevice& device, const SearchOptions& options,
                   const std::function<void(const Findings&)>& publish) {
  Search(device, options, publish).Run();
}

}  // namespace cleat::command
