#include "opencl/tuning/findings.h"

#include <algorithm>
#include <cmath>

namespace cleat::internal::opencl {
namespace {

// Each kernel that a table rates may have to be built, so it must be worth this much somewhere.
constexpr double kWorthAKernel = 1.03;

struct Sample {
  GemmProblem problem;
  int parts;
  double nanoseconds;
  double weight;
};

std::vector<Sample> SamplesOf(const GemmKernel& kernel, const Findings& findings) {
  std::vector<Sample> samples;
  for (const GemmFindings& gemm : findings.gemms) {
    for (const auto& [method, microseconds] : gemm.measurements) {
      if (method.kernel != kernel) continue;
      // A prediction matters most where the kernel is a contender.
      const double weight = gemm.BestOf(kernel.provider())->microseconds / microseconds;
      samples.push_back({gemm.problem, method.parts, 1000 * microseconds, weight});
    }
  }
  return samples;
}

double Misfit(const Rating& rating, const std::vector<Sample>& samples, const CostModel& model) {
  // These keep what the samples say little about near what is likely.
  double sum = 0;
  for (const double ratio : {2 * rating.start_ns / model.overheads.launch_ns,
                             rating.unaligned_rate / rating.rate, rating.k_major_cost}) {
    sum += 0.01 * std::pow(std::log(ratio), 2);
  }
  for (const auto& [problem, parts, nanoseconds, weight] : samples) {
    const double error = weight * std::log(model.Nanoseconds(problem, rating, parts) / nanoseconds);
    sum += error * error;
  }
  return sum;
}

// By steps in one number at a time, which get finer when none helps.
Rating Fit(const GemmKernel& kernel, const std::vector<Sample>& samples, const CostModel& model) {
  double rate = 0;
  for (const Sample& sample : samples) {
    rate = std::max(rate, sample.problem.multiply_adds() / sample.nanoseconds);
  }
  rate /= static_cast<double>(model.compute_units);
  Rating best{kernel};
  for (const int filling : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
    Rating rating{kernel, rate, rate, 1, model.overheads.launch_ns / 2, 100, filling};
    double misfit = Misfit(rating, samples, model);
    double step = 1.5;
    for (int turn = 0; turn < 200 && step > 1.002; ++turn) {
      const double before = misfit;
      for (double* number : {&rating.rate, &rating.unaligned_rate, &rating.k_major_cost,
                             &rating.start_ns, &rating.extra_k}) {
        for (const double factor : {step, 1 / step}) {
          *number *= factor;
          const double changed = Misfit(rating, samples, model);
          changed < misfit ? misfit = changed : * number /= factor;
        }
      }
      if (misfit > 0.9999 * before) step = std::sqrt(step);
    }
    if (filling == 1 || misfit < Misfit(best, samples, model)) best = rating;
  }
  return best;
}

// How much slower the provider's worst Gemm gets if `kernel` leaves `kept`.
double LossWithout(const GemmKernel& kernel, std::vector<GemmKernel> kept,
                   const Findings& findings) {
  std::erase(kept, kernel);
  double loss = 0;
  for (const GemmFindings& gemm : findings.gemms) {
    const auto best_of = [&](const std::vector<GemmKernel>& kernels) {
      return gemm.Best([&](const GemmKernel& other) {
        return other.provider() == kernel.provider() && std::ranges::count(kernels, other) > 0;
      });
    };
    const std::optional<Measurement> best = best_of(findings.surveyed);
    const std::optional<Measurement> left = best_of(kept);
    if (best) loss = std::max(loss, left ? left->microseconds / best->microseconds : INFINITY);
  }
  return loss;
}

std::vector<GemmKernel> WorthRating(const Findings& findings) {
  std::vector<GemmKernel> kept = findings.surveyed;
  while (!kept.empty()) {
    const auto loss = [&](const GemmKernel& kernel) { return LossWithout(kernel, kept, findings); };
    const auto least = std::ranges::min_element(kept, {}, loss);
    if (loss(*least) > kWorthAKernel) break;
    kept.erase(least);
  }
  return kept;
}

}  // namespace

std::optional<Measurement> GemmFindings::BestOf(const GemmFamily& family) const {
  return Best([&](const GemmKernel& kernel) {
    return kernel.family == &family && !kernel.is_plain_clblast();
  });
}

std::optional<Measurement> GemmFindings::BestOf(const GemmKernel& kernel) const {
  return Best([&](const GemmKernel& other) { return other == kernel; });
}

std::optional<Measurement> GemmFindings::BestOf(GemmProvider provider) const {
  return Best([&](const GemmKernel& kernel) { return kernel.provider() == provider; });
}

Measurement GemmFindings::Best() const {
  return *Best([](const GemmKernel&) { return true; });
}

void Findings::AddTo(Tuning& tuning, int64_t compute_units) const {
  using enum GemmProvider;
  if (gemms.empty() && wrong.empty() && attentions.empty()) return;
  GemmTuning& entry = tuning[type];
  for (const AttentionFindings& found : attentions) {
    std::erase_if(entry.attentions, [&](const MeasuredAttention& earlier) {
      return earlier.problem == found.after.problem;
    });
    entry.attentions.insert(entry.attentions.begin(), found.after);
  }
  for (const GemmKernel& kernel : wrong) {
    if (std::ranges::count(entry.wrong, kernel) == 0) entry.wrong.push_back(kernel);
  }
  for (const GemmFindings& gemm : gemms) {
    std::erase_if(entry.measured, [&](const MeasuredGemm& earlier) {
      return earlier.problem == gemm.problem && gemm.BestOf(earlier.method.kernel.provider());
    });
    const Measurement winner = gemm.Best();
    const auto add = [&](const GemmMethod& method, double microseconds) {
      entry.measured.insert(entry.measured.begin(), {gemm.problem, method, microseconds});
    };
    // These are for specs that name another provider. In a tie, the earlier entry wins.
    for (const GemmProvider provider : {kClblast, kPortable, kTensorCores}) {
      const std::optional<Measurement> best = gemm.BestOf(provider);
      if (!best || provider == winner.method.kernel.provider()) continue;
      add(best->method, std::max(best->microseconds, winner.microseconds));
    }
    add(winner.method, winner.microseconds);
  }
  if (!overheads) return;
  entry.overheads = *overheads;
  entry.ratings.clear();
  for (const GemmKernel& kernel : WorthRating(*this)) {
    entry.ratings.push_back(Fit(kernel, SamplesOf(kernel, *this), {*overheads, compute_units}));
  }
}

}  // namespace cleat::internal::opencl
