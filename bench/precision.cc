// What each precision costs and loses, from one element to 2^28. On OpenCL the two kernels are
// those of precision.cl; the CPU runs the same math as a fused Sequence.
#include <algorithm>
#include <array>

#include "cleat/cleat.h"
#include "harness.h"

namespace cleat::bench {
namespace {

constexpr int kLargestPower = 28;
constexpr int64_t kBytesPerElement = 32;  // The inputs, the f64 result and one other, and slack.
constexpr int kRounds = 8;                // As in the kernel.

constexpr const char* kKernels =
#include "precision.cl.inc"
    ;

struct Mode {
  const char* name;
  DType stored;
  DType computed;
};

// The first is the reference.
constexpr std::array kModes = {Mode{"f64", DType::kF64, DType::kF64},
                               Mode{"f32", DType::kF32, DType::kF32},
                               Mode{"f64_as_f32", DType::kF64, DType::kF32}};

void Submit(std::string_view weight, const Mode& mode, const Tensor& x, const Tensor& y) {
  if (x.device()->id() >= 0) {
    return Kernel(x.device(), kKernels, fmt::format("{}_{}", weight, mode.name))
        .Run({x.count()}, {Read(x), Write(y)});
  }
  const Tensor start = Cast(x, mode.computed);
  Tensor value = weight == "light" ? start * 0.3 + 1 : start;
  for (int round = 0; round < kRounds && weight == "heavy"; ++round) {
    value = start + Sin(value) * Gaussian(value) * 0.5;
  }
  Copy(y, value);
}

// The median of up to 21 runs that take about 0.1 s in all, after one to warm up.
double MedianByEvents(Device& device, Sequence& sequence) {
  sequence.Run();
  device.TakeProfile();
  std::vector<double> microseconds;
  const Stopwatch stopwatch;
  do {
    sequence.Run();
    const std::vector<ProfileRecord> records = device.TakeProfile();
    microseconds.push_back(static_cast<double>(records.back().end_ns - records[0].start_ns) / 1e3);
  } while (microseconds.size() < 21 && stopwatch.seconds() < 0.1);
  return Median(microseconds);
}

// The largest difference, over the largest magnitude.
double ErrorOf(const Tensor& y, const Tensor& reference) {
  Tensor error;
  Sequence(y.device()).Record([&] { error = Max(Abs(y - reference)) / Max(Abs(reference)); }).Run();
  return error.Item<double>();
}

void BenchSize(const BenchRun& run, std::string_view weight, int64_t count) {
  const Tensor exact = FillNormal(Tensor(run.device, {count}, DType::kF64));
  Tensor reference;
  for (const Mode& mode : kModes) {
    const Tensor x = Cast(exact, mode.stored);
    const Tensor y(run.device, {count}, mode.stored);
    Sequence sequence(run.device);
    sequence.Record([&] { Submit(weight, mode, x, y); });
    const double median_us = MedianByEvents(*run.device, sequence);
    if (!reference.defined()) reference = y;
    run.Report({.name = fmt::format("precision/{}/{}", weight, count),
                .median_us = median_us,
                .bytes = 2 * count * SizeOf(mode.stored),
                .error = ErrorOf(y, reference),
                .precision = mode.name});
  }
}

}  // namespace

void BenchPrecision(const BenchRun& run) {
  // Half of the memory, since a driver that allocates lazily fails late or not at all.
  const auto most = static_cast<int64_t>(run.device->memory_stats().limit / 2 / kBytesPerElement);
  for (const std::string_view weight : {"light", "heavy"}) {
    for (int64_t count = 1; count <= std::min(int64_t{1} << kLargestPower, most); count *= 2) {
      try {
        BenchSize(run, weight, count);
      } catch (const OutOfMemory& error) {
        internal::Log(LogLevel::kInfo, "stopping at {} elements: {}", count, error.what());
        break;
      }
      run.device->TrimMemory();
    }
  }
}

}  // namespace cleat::bench
