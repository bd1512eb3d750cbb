// What the benchmarks share.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "benchmarks.h"
#include "cleat/job.h"
#include "job/reports/progress.h"

namespace cleat::bench {

using internal::job::Stopwatch;
using job::Precision;

struct GemmShape {
  int64_t m;
  int64_t n;
  int64_t k;
};

GemmShape ParseGemmShape(const std::string& text);  // "MxNxK"

double Median(std::span<double> values);

// The median over 7 rounds of about 0.1 s, each of which ends with `wait`.
double MedianMicroseconds(const std::function<void()>& step, const std::function<void()>& wait);

// The same for several steps, whose rounds take turns so that a busy machine slows them alike.
// `agree` may change the number of steps in a round.
std::vector<double> MediansInTurn(const std::vector<std::function<void()>>& steps,
                                  const std::function<void()>& wait,
                                  int64_t (*agree)(int64_t) = nullptr);

// One benchmark in one precision, on a device that was opened for it alone.
struct BenchRun {
  // Each round is timed from an idle device to an idle device.
  double MedianMicroseconds(const std::function<void()>& step) const;

  void Report(Timing timing) const;

  std::shared_ptr<Device> device;
  Precision precision;
  bool is_gpu;                    // A GPU gets larger shapes.
  std::vector<GemmShape> shapes;  // For matmuls, in place of the standard ones.
  std::function<void(const Timing&)> on_timing;
};

void BenchGemm(const BenchRun& run);
void BenchGemmNn(const BenchRun& run);
void BenchGemmTn(const BenchRun& run);
void BenchGemmClblast(const BenchRun& run);
void BenchMap(const BenchRun& run);
void BenchReduce(const BenchRun& run);
void BenchSoftmax(const BenchRun& run);
void BenchPrecision(const BenchRun& run);
void BenchMlp(const BenchRun& run);
void BenchCnn(const BenchRun& run);
void BenchWide(const BenchRun& run);
void BenchResnet18(const BenchRun& run);
void BenchResnet50(const BenchRun& run);
void BenchMobilenet(const BenchRun& run);
void BenchGpt2(const BenchRun& run);
void BenchLlama(const BenchRun& run);
void BenchVit(const BenchRun& run);
void BenchDecode(const BenchRun& run);
void BenchAttention(const BenchRun& run);
void BenchHeads(const BenchRun& run);
void BenchTransfer(const BenchRun& run);
void BenchPipe(const BenchRun& run);
void BenchOverlap(const BenchRun& run);
void BenchLaunch(const BenchRun& run);
void BenchAlloc(const BenchRun& run);
void BenchAllReduce(const BenchRun& run);

}  // namespace cleat::bench
