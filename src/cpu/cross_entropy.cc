#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/ops.h"
#include "cpu/softmax.h"
#include "device/lane.h"
#include "device/parallel.h"
#include "op/elements.h"

namespace cleat::internal::cpu {
namespace {

// Returns the first fault among the rows.
template <typename T>
Fault ComputeRows(const CrossEntropy& op, int64_t begin, int64_t end) {
  constexpr DType kType = DTypeOf<T>();
  const int64_t classes = op.classes();
  const Elements gradient(op.gradient.value_or(op.logits), kType);
  std::vector<int64_t> labels(end - begin);
  Elements(op.labels, DType::kI64).Load(begin, end - begin, labels.data());
  std::vector<T> losses(end - begin, 1);  // The weights, to begin with.
  if (op.weights) Elements(*op.weights, kType).Load(begin, end - begin, losses.data());
  for (size_t i = 0; op.weights_divide && i < losses.size(); ++i) losses[i] = 1 / losses[i];

  Fault fault;
  ExponentialRows<T> rows(op.logits);
  for (int64_t first = begin, count = 0; first < end; first += count) {
    count = rows.Load(first, end);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = labels[first - begin + i];
      T& loss = losses[first - begin + i];
      const std::span<T> slopes = rows.exponentials(i);
      if (label == op.ignored_label) {
        loss *= 0;
        std::fill(slopes.begin(), slopes.end(), 0);
      } else if (label < 0 || label >= classes) {
        if (fault.kind == Fault::kNone) fault = {Fault::kLabel, first + i, label, classes};
        loss = NAN;
        std::fill(slopes.begin(), slopes.end(), NAN);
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

}  // namespace

void Prepare(const CrossEntropy& op, int threads, Plan& plan) {
  plan.Add("highway", [=](Lane& lane) {
    ParallelFor(threads, op.rows(), RowsPerThread(op.classes()), [&](int64_t begin, int64_t end) {
      const Fault fault = op.losses.dtype == DType::kF64 ? ComputeRows<double>(op, begin, end)
                                                         : ComputeRows<float>(op, begin, end);
      if (fault.kind != Fault::kNone) lane.Report(fault);
    });
  });
}

}  // namespace cleat::internal::cpu
