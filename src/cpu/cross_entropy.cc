#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/ops.h"
#include "cpu/simd.h"
#include "device/lane.h"
#include "device/parallel.h"
#include "op/elements.h"

namespace cleat::internal::cpu {
namespace {

// Returns the first fault among the rows.
template <typename T>
Fault ComputeRows(const CrossEntropy& op, int64_t begin, int64_t end) {
  const SimdKernels<T>& simd = Simd<T>();
  const int64_t classes = op.classes();
  const Elements<T> logits(op.logits);
  const Elements<T> losses(op.losses);
  const Elements<T> gradient(op.gradient.value_or(op.logits));
  std::vector<int64_t> labels(end - begin);
  Elements<int64_t>(op.labels).Load(begin, end - begin, labels.data());

  Fault fault;
  std::vector<T> row(classes);
  for (int64_t r = begin; r < end; ++r) {
    const int64_t label = labels[r - begin];
    T loss = NAN;
    if (label < 0 || label >= classes) {
      if (fault.kind == Fault::kNone) fault = {Fault::kLabel, r, label, classes};
      std::fill(row.begin(), row.end(), NAN);
    } else {
      logits.Load(r * classes, classes, row.data());
      // exp overflows float above 88.7; the shift prevents that and cancels in the quotient.
      const T largest = simd.max(row.data(), classes);
      for (T& value : row) value -= largest;
      const T chosen = row[label];
      simd.Apply(Primitive::kExp, row.data(), nullptr, row.data(), classes);
      const T sum = simd.sum(row.data(), classes);
      loss = std::log(sum) - chosen;
      const auto scale = static_cast<T>(op.scale);
      for (T& value : row) value *= scale / sum;
      row[label] -= scale;
    }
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
          const Fault fault = op.logits.dtype == DType::kF64 ? ComputeRows<double>(op, begin, end)
                                                             : ComputeRows<float>(op, begin, end);
          if (fault.kind != Fault::kNone) lane.Report(fault);
        });
  });
}

}  // namespace cleat::internal::cpu
