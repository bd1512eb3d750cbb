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
  const Elements logits(op.logits, kType);
  const Elements losses(op.losses, kType);
  const Elements gradient(op.gradient.value_or(op.logits), kType);
  std::vector<int64_t> labels(end - begin);
  Elements(op.labels, DType::kI64).Load(begin, end - begin, labels.data());
  std::vector<T> weights(end - begin, 1);
  if (op.weights) Elements(*op.weights, kType).Load(begin, end - begin, weights.data());

  Fault fault;
  std::vector<T> row(classes);
  for (int64_t r = begin; r < end; ++r) {
    const int64_t label = labels[r - begin];
    T loss = NAN;
    if (label == op.ignored_label) {
      loss = 0;
      std::fill(row.begin(), row.end(), 0);
    } else if (label < 0 || label >= classes) {
      if (fault.kind == Fault::kNone) fault = {Fault::kLabel, r, label, classes};
      std::fill(row.begin(), row.end(), NAN);
    } else {
      logits.Load(r * classes, classes, row.data());
      SubtractLargest(std::span(row));
      const T chosen = row[label];
      const T sum = SumOfExponentials<T>(row, row.data());
      loss = std::log(sum) - chosen;
      const T scale = static_cast<T>(op.scale) * weights[r - begin];
      for (T& value : row) value *= scale / sum;
      row[label] -= scale;
    }
    loss *= weights[r - begin];
    losses.Store(r, 1, &loss);
    if (op.gradient) gradient.Store(r * classes, classes, row.data());
  }
  return fault;
}

}  // namespace

void Prepare(const CrossEntropy& op, int threads, Plan& plan) {
  plan.Add("highway", [=](Lane& lane) {
    ParallelFor(
        threads, op.rows(), kElementsPerThread / op.classes(), [&](int64_t begin, int64_t end) {
          const Fault fault = op.losses.dtype == DType::kF64 ? ComputeRows<double>(op, begin, end)
                                                             : ComputeRows<float>(op, begin, end);
          if (fault.kind != Fault::kNone) lane.Report(fault);
        });
  });
}

}  // namespace cleat::internal::cpu
