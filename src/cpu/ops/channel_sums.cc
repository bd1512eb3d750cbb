// Short runs of rows are summed in the arithmetic type, and merged in f64. Segments depend on the
// shape alone and are merged in order, so the thread count never changes a result.
#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "cpu/ops.h"
#include "cpu/ops/channel_kernels.h"
#include "device/lowering/images.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kPixelsPerRun = 32;
constexpr int64_t kWantedSegments = 64;

// The op's results for `count` rows.
struct Partial {
  explicit Partial(int64_t channels) : first(channels), second(channels) {}

  void Merge(const Partial& more, bool are_sums) {
    count += more.count;
    const double part = static_cast<double>(more.count) / static_cast<double>(count);
    for (size_t i = 0; i < first.size(); ++i) {
      // Chan, Golub and LeVeque, 1979.
      const double apart = more.first[i] - first[i];
      first[i] += are_sums ? more.first[i] : apart * part;
      second[i] += are_sums
                       ? more.second[i]
                       : (more.second[i] - second[i]) * part + apart * part * (apart * (1 - part));
    }
  }

  std::vector<double> first;
  std::vector<double> second;
  int64_t count = 0;
};

template <typename T>
void AddRows(const ChannelSums& op, int64_t begin, int64_t end, Partial& total) {
  const int64_t channels = op.channels();
  const auto data = [](const View& view) { return reinterpret_cast<const T*>(view.host()); };
  const T* origin = data(op.x);
  std::vector<T> firsts(channels);
  std::vector<T> seconds(channels);
  Partial run(channels);
  for (int64_t row = begin; row < end; row += kPixelsPerRun) {
    run.count = std::min(kPixelsPerRun, end - row);
    const T* x = origin + row * channels;
    // Measured from the run's first row, squares do not cancel however large the mean is.
    Channels<T>().sum_products(x, op.gradient ? data(op.gradient->dy) + row * channels : nullptr,
                               op.gradient ? data(op.gradient->mean) : x, run.count, channels,
                               firsts.data(), seconds.data());
    std::ranges::copy(firsts, run.first.begin());
    std::ranges::copy(seconds, run.second.begin());
    const double share = 1 / static_cast<double>(run.count);
    for (int64_t i = 0; i < (op.gradient ? 0 : channels); ++i) {
      const double mean = run.first[i] * share;
      run.first[i] = (static_cast<double>(x[i]) - origin[i]) + mean;
      run.second[i] = run.second[i] * share - mean * mean;
    }
    total.Merge(run, op.gradient.has_value());
  }
}

template <typename T>
void Run(const ChannelSums& op, int threads) {
  const int64_t length =
      RoundUp(std::max(CeilDiv(op.rows(), kWantedSegments), kElementsPerThread / op.channels()),
              kPixelsPerRun);
  std::vector partials(CeilDiv(op.rows(), length), Partial(op.channels()));
  ParallelFor(threads, std::ssize(partials), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      AddRows<T>(op, i * length, std::min((i + 1) * length, op.rows()), partials[i]);
    }
  });
  for (size_t i = 1; i < partials.size(); ++i)
    partials[0].Merge(partials[i], op.gradient.has_value());
  std::ranges::copy(partials[0].first, reinterpret_cast<T*>(op.first.host()));
  std::ranges::copy(partials[0].second, reinterpret_cast<T*>(op.second.host()));
}

}  // namespace

template <>
void Prepare(ChannelSums& op, int threads, Plan& plan) {
  const DType type = op.first.dtype;
  std::optional<Map> sequel = std::exchange(op.sequel, std::nullopt);
  op.x = AsPacked(op.name, op.x, type, plan);
  if (op.gradient) op.gradient->dy = AsPacked(op.name, op.gradient->dy, type, plan);
  plan.Add("highway",
           [=](Lane&) { (type == DType::kF64 ? Run<double> : Run<float>)(op, threads); });
  if (sequel) plan.Add({*std::move(sequel)});
}

}  // namespace cleat::internal::cpu
