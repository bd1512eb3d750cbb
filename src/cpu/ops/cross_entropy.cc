#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/ops.h"
#include "cpu/ops/softmax.h"
#include "device/lane.h"
#include "device/parallel.h"
#include "ir/elements.h"

namespace cleat::internal::cpu {
namespace {

// Returns the first fault among the rows.
template <typename T>
Fault ComputeRows(const CrossEntropy& op, const std::vector<int64_t>& labels, T weight,
                  int64_t begin, int64_t end) {
  constexpr DType kType = DTypeOf<T>();
  const int64_t classes = op.classes();
  const Elements gradient(op.gradient.value_or(op.logits), kType);
  std::vector<T> losses(end - begin, weight);  // The weights, to begin with.
  if (op.weights) Elements(*op.weights, kType).Load(begin, end - begin, losses.data());

  Fault fault;
  ExponentialRows<T> rows(op.logits);
  for (int64_t first = begin, count = 0; first < end; first += count) {
    count = rows.Load(first, end);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = labels[first + i];
      T& loss = losses[first - begin + i];
      const std::span<T> slopes = rows.exponentials(i);
      if (label == op.ignored_label) {
        loss *= 0;
        std::fill(slopes.begin(), slopes.end(), 0);
      } else if (label < 0 || label >= classes) {
        if (fault.kind == Fault::kNone) fault = {Fault::kLabel, first + i, label, classes};
        loss = NAN;
        std::fill(slopes.begin(), slopes.end(), 0);
      } else {
        const T sum = rows.Sum(i);
        const T scale = static_cast<T>(op.scale) * loss;
        loss *= std::log(sum) - rows.shifted(i)[label];
        for (T& value : slopes) value *= scale / sum;
        slopes[label] -= scale;
      }
    }
    if (op.gradient) gradient.Store(first * classes, count * classes, rows.exponentials(0).data());
  }
  Elements(op.losses, kType).Store(begin, end - begin, losses.data());
  return fault;
}

template <typename T>
void Compute(const CrossEntropy& op, int threads, Lane& lane) {
  std::vector<int64_t> labels(op.rows());
  Elements(op.labels, DType::kI64).Load(0, op.rows(), labels.data());
  const int64_t sharing =
      op.weighs_evenly ? op.rows() - std::count(labels.begin(), labels.end(), op.ignored_label) : 1;
  ParallelFor(threads, op.rows(), RowsPerThread(op.classes()), [&](int64_t begin, int64_t end) {
    const Fault fault = ComputeRows(op, labels, 1 / static_cast<T>(sharing), begin, end);
    if (fault.kind != Fault::kNone) lane.Report(fault);
  });
}

}  // namespace

template <>
void Prepare(CrossEntropy& op, int threads, Plan& plan) {
  if (op.rows() == 0) return;
  const auto compute = op.losses.dtype == DType::kF64 ? Compute<double> : Compute<float>;
  plan.Add("highway", [=](Lane& lane) { compute(op, threads, lane); });
}

}  // namespace cleat::internal::cpu
