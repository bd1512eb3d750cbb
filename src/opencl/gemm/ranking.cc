#include "opencl/gemm/ranking.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "base/arithmetic.h"
#include "opencl/gemm/family.h"

namespace cleat::internal::opencl {
namespace {

class Ranking {
 public:
  Ranking(const GemmProblem& problem, const PhysicalDevice& device)
      : problem_(problem), device_(device) {}

  void Add(const GemmMethod& method) {
    const bool is_allowed =
        problem_.type.tensor_cores || method.kernel.provider() != GemmProvider::kTensorCores;
    const bool is_new = std::ranges::none_of(
        methods_, [&](const GemmMethod& earlier) { return earlier.kernel == method.kernel; });
    const bool takes_operands =
        !problem_.type.has_im2col || method.kernel.family->TakesIm2col(problem_.type.operands);
    if (is_allowed && is_new && takes_operands &&
        Fits(method.kernel, problem_.type.operands, device_)) {
      methods_.push_back(method);
    }
  }

  void AddMeasured(const Tuning& tuning) {
    const auto entry = tuning.find(problem_.type);
    if (entry == tuning.end()) return;
    std::multimap<double, GemmMethod> by_time;
    for (const auto& [problem, method, microseconds] : entry->second.measured) {
      if (problem == problem_) by_time.emplace(microseconds, method);
    }
    for (const auto& [time, method] : by_time) Add(method);
  }

  // Ratings for convolutions come first, and those for plain Gemms serve after them.
  void AddRated(std::initializer_list<const Tuning*> tables, DType operands, bool tensor_cores) {
    if (problem_.type.has_im2col) AddFromFirst(tables, {operands, tensor_cores, true});
    AddFromFirst(tables, {operands, tensor_cores});
  }

  std::vector<GemmMethod> Take() { return std::move(methods_); }

 private:
  // From the first of the tables that rates this class.
  void AddFromFirst(std::initializer_list<const Tuning*> tables, GemmClass type) {
    for (const Tuning* table : tables) {
      const auto entry = table->find(type);
      if (entry == table->end() || entry->second.ratings.empty()) continue;
      const CostModel model{entry->second.overheads, device_.compute_units};
      std::multimap<double, GemmMethod> by_time;
      for (const Rating& rating : entry->second.ratings) {
        const int parts = model.BestParts(problem_, rating);
        by_time.emplace(model.Nanoseconds(problem_, rating, parts),
                        GemmMethod{rating.kernel, parts});
      }
      for (const auto& [time, method] : by_time) Add(method);
      return;
    }
  }

  const GemmProblem& problem_;
  const PhysicalDevice& device_;
  std::vector<GemmMethod> methods_;
};

}  // namespace

std::vector<GemmMethod> RankMethods(const GemmProblem& problem, const Tuning& own,
                                    const Tuning& standing, const PhysicalDevice& device) {
  const DType operands = problem.type.operands;
  const GemmClass widened{ArithmeticFor(operands)};  // Without tensor cores, halves run as f32.
  Ranking ranking(problem, device);
  ranking.AddMeasured(own);
  if (problem.type.tensor_cores) {
    ranking.AddRated({&own, &standing}, operands, true);
    // Only NVIDIA's are known to be faster than the other kernels without having been timed.
    if (device.nvidia_capability > 0) ranking.AddRated({&GenericTuning()}, operands, true);
  }
  if (operands != widened.operands) ranking.AddRated({&own, &standing}, operands, false);
  ranking.AddRated({&own, &standing}, widened.operands, false);
  ranking.Add({});
  ranking.AddRated({&GenericTuning()}, widened.operands, false);
  if (problem.type.tensor_cores) ranking.AddRated({&GenericTuning()}, operands, true);
  std::vector<GemmMethod> methods = ranking.Take();
  for (const GemmClass type :
       {problem.type, GemmClass{operands, problem.type.tensor_cores}, GemmClass{operands}, widened,
        GemmClass{widened.operands, false, problem.type.has_im2col}}) {
    for (const Tuning* table : {&own, &standing}) {
      if (!table->contains(type)) continue;
      std::erase_if(methods, [&](const GemmMethod& method) {
        return std::ranges::count(table->at(type).wrong, method.kernel) > 0;
      });
    }
  }
  return methods;
}

std::optional<AttentionKernel> NearestMeasured(const Attention& op, const GemmTuning& tuning) {
  constexpr int64_t kShortQueries = 64;
  constexpr double kMostDoublings = 2;
  const auto doublings = [](int64_t a, int64_t b) {
    return std::fabs(std::log2(static_cast<double>(a) / static_cast<double>(b)));
  };
  std::optional<AttentionKernel> nearest;
  double least = INFINITY;
  for (const auto& [problem, kernel, microseconds] : tuning.attentions) {
    const double by_queries = doublings(problem.queries, op.queries());
    const double by_keys = doublings(problem.keys, op.keys());
    // Large blocks do badly on less than a tile of queries, and some are not even offered.
    const bool is_alike = RoundUp(problem.head, kHeadGranule) == RoundUp(op.size(), kHeadGranule) &&
                          problem.is_backward == op.gradient.has_value() &&
                          (problem.queries > kShortQueries) == (op.queries() > kShortQueries) &&
                          std::max(by_queries, by_keys) <= kMostDoublings;
    const double distance = by_queries + by_keys;
    if (!is_alike || HasFewQueries(op) || distance >= least) continue;
    nearest = kernel;
    least = distance;
  }
  return nearest;
}

}  // namespace cleat::internal::opencl
