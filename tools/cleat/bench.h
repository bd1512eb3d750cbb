// What the benchmarks share. docs/performance.md defines them.
#pragma once

#include <functional>
#include <optional>

#include "precision.h"

namespace cleat::command {

struct Timing {
  std::string name;
  double median_us = 0;
  std::optional<double> operations = std::nullopt;  // Floating-point, in one run.
  std::optional<int64_t> peak_bytes = std::nullopt;
};

// One benchmark in one precision, on a device that was opened for it alone.
struct BenchRun {
  // The median over 7 rounds of about 0.1 s, each timed from an idle device to an idle device.
  double MedianMicroseconds(const std::function<void()>& step) const;

  void Report(const Timing& timing) const;

  std::shared_ptr<Device> device;
  Precision precision;
  bool is_gpu;  // A GPU gets larger shapes.
  bool json;
};

void BenchGemm(const BenchRun& run);
void BenchMlp(const BenchRun& run);
void BenchWide(const BenchRun& run);

}  // namespace cleat::command
