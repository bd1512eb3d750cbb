// Ops that are bound by memory, each beside a plain copy that moves as many bytes.
#include <algorithm>

#include "cleat/cleat.h"
#include "harness.h"

namespace cleat::bench {
namespace {

constexpr int64_t kMatrixBytes = 256 << 20;
constexpr int64_t kRowLength = 4096;

Tensor RandomMatrix(const BenchRun& run) {
  const DType dtype = run.precision.working;
  const int64_t rows = kMatrixBytes / kRowLength / static_cast<int64_t>(SizeOf(dtype));
  return FillNormal(Tensor(run.device, {rows, kRowLength}, dtype));
}

// For an op that reads and writes `matrices` of kMatrixBytes in all.
class Comparison {
 public:
  Comparison(const BenchRun& run, int64_t matrices)
      : run_(run),
        bytes_(matrices * kMatrixBytes),
        from_(FillNormal(Tensor(run.device, {bytes_ / 2 / 4}))),
        to_(run.device, from_.shape()) {}

  void Report(const char* name, const std::function<void()>& step) const {
    const std::vector<double> medians =
        MediansInTurn({step, [&] { Copy(to_, from_); }}, [&] { run_.device->Sync(); });
    run_.Report(
        {.name = name, .median_us = medians[0], .baseline_us = medians[1], .bytes = bytes_});
  }

 private:
  const BenchRun& run_;
  int64_t bytes_;
  Tensor from_;
  Tensor to_;
};

}  // namespace

void BenchMap(const BenchRun& run) {
  const Tensor a = RandomMatrix(run);
  const Tensor b = RandomMatrix(run);
  const Tensor c = RandomMatrix(run);
  const Comparison comparison(run, 3);
  comparison.Report("map/add", [&] { Add(a, b, c); });

  Sequence chain(run.device);
  chain.Record([&] { Clip(Sqrt(Abs(Relu(a * b + 1) - a) * 0.5) / 3 + b, -2, 2, c); });
  const std::string launches = chain.Describe();
  internal::Require<Error>(std::count(launches.begin(), launches.end(), '\n') == 1,
                           "the chain is not one launch:\n{}", launches);
  comparison.Report("map/chain", [&] { chain.RunAsync(); });
}

void BenchReduce(const BenchRun& run) {
  const Tensor x = RandomMatrix(run);
  const Comparison comparison(run, 1);
  const auto report = [&](const char* name, const Axes& axes) {
    const Tensor sums = Sum(x, axes);
    comparison.Report(name, [&] { Sum(x, axes, sums); });
  };
  report("reduce/rows", 1);
  report("reduce/columns", 0);
  report("reduce/all", {});
}

void BenchSoftmax(const BenchRun& run) {
  const Tensor x = RandomMatrix(run);
  const Tensor y = RandomMatrix(run);
  Comparison(run, 2).Report("softmax/rows", [&] { Softmax(x, 1, y); });
}

}  // namespace cleat::bench
