#include "harness.h"

#include <algorithm>
#include <array>

namespace cleat::bench {

double Median(std::span<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

std::vector<double> MediansInTurn(const std::vector<std::function<void()>>& steps,
                                  const std::function<void()>& wait, int64_t (*agree)(int64_t)) {
  const auto round_of = [&](size_t which, int64_t count) {
    const Stopwatch stopwatch;
    for (int64_t i = 0; i < count; ++i) steps[which]();
    wait();
    return stopwatch.seconds() / static_cast<double>(count);
  };
  std::vector<int64_t> counts(steps.size());
  for (size_t which = 0; which < steps.size(); ++which) {
    round_of(which, 3);
    counts[which] = std::max<int64_t>(1, static_cast<int64_t>(0.1 / round_of(which, 2)));
    if (agree != nullptr) counts[which] = agree(counts[which]);
  }
  constexpr size_t kRounds = 7;
  std::vector<std::array<double, kRounds>> seconds(steps.size());
  for (size_t i = 0; i < kRounds * steps.size(); ++i) {
    const size_t which = i % steps.size();
    seconds[which][i / steps.size()] = round_of(which, counts[which]);
  }
  std::vector<double> medians(steps.size());
  for (size_t which = 0; which < steps.size(); ++which)
    medians[which] = Median(seconds[which]) * 1e6;
  return medians;
}

double MedianMicroseconds(const std::function<void()>& step, const std::function<void()>& wait) {
  return MediansInTurn({step}, wait)[0];
}

double BenchRun::MedianMicroseconds(const std::function<void()>& step) const {
  return bench::MedianMicroseconds(step, [&] { device->Sync(); });
}

void BenchRun::Report(Timing timing) const {
  if (timing.precision.empty()) timing.precision = precision.name;
  on_timing(timing);
}

}  // namespace cleat::bench
