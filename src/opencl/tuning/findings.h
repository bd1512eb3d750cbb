// What a search has measured, and what a tuning table keeps of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opencl/tuning/table.h"

namespace cleat::internal::opencl {

// An earlier kernel stays unless a later one takes less than this share of its time.
inline constexpr double kClearGain = 0.98;

struct Measurement {
  GemmMethod method;
  double microseconds;
};

struct GemmFindings {
  // Among the kernels that `accepts` takes.
  template <typename Accepts>
  std::optional<Measurement> Best(const Accepts& accepts) const {
    std::optional<Measurement> best;
    for (const Measurement& each : measurements) {
      if (!accepts(each.method.kernel)) continue;
      if (!best || each.microseconds < kClearGain * best->microseconds) best = each;
    }
    return best;
  }
  // CLBlast as it tunes itself has no numbers to climb from, and does not count.
  std::optional<Measurement> BestOf(const GemmFamily& family) const;
  std::optional<Measurement> BestOf(const GemmKernel& kernel) const;
  std::optional<Measurement> BestOf(GemmProvider provider) const;
  Measurement Best() const;

  GemmProblem problem;
  std::optional<Measurement> before = std::nullopt;  // Of the method that the spec was using.
  std::vector<Measurement> measurements = {};
};

struct AttentionFindings {
  MeasuredAttention before;  // With the kernel that the spec was using.
  MeasuredAttention after;
};

// For one class of Gemms, or of attentions.
struct Findings {
  // Replaces the entries for these ops and, if the findings are enough for that, the ratings.
  void AddTo(Tuning& tuning, int64_t compute_units) const;

  GemmClass type;
  std::vector<GemmFindings> gemms;   // The smallest first.
  std::vector<GemmKernel> surveyed;  // Tried on all of them, unless they proved far too slow.
  // Known once the Gemms are varied enough, and every kernel in use has been surveyed.
  std::optional<Overheads> overheads;
  std::vector<AttentionFindings> attentions;
  int64_t tried = 0;
  std::vector<GemmKernel> wrong;        // Those that gave a wrong product.
  std::vector<std::string> rejections;  // Says why these, and others, were passed over.
};

}  // namespace cleat::internal::opencl
