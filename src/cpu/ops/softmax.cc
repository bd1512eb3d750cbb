#include "device/lowering/softmax.h"

#include <cmath>

#include "cpu/ops.h"
#include "cpu/ops/softmax.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

// A longer row would not stay in the cache, and is better shared between threads.
constexpr int64_t kLongestRow = 1 << 16;

template <typename T>
void ComputeRows(const Softmax& op, int64_t begin, int64_t end) {
  const Elements y(op.y, op.arithmetic);
  ExponentialRows<T> rows(op.x);
  for (int64_t count = 0; begin < end; begin += count) {
    count = rows.Load(begin, end);
    for (int64_t i = 0; i < count; ++i) {
      const T correction = op.logarithm ? std::log(rows.Sum(i)) : 1 / rows.Sum(i);
      if (op.logarithm) {
        for (T& value : rows.shifted(i)) value -= correction;
      } else {
        for (T& value : rows.exponentials(i)) value *= correction;
      }
    }
    y.Store(begin * op.length(), count * op.length(),
            (op.logarithm ? rows.shifted(0) : rows.exponentials(0)).data());
  }
}

}  // namespace

template <>
void Prepare(Softmax& op, int threads, Plan& plan) {
  if (op.x.count() == 0) return;
  if (op.length() > kLongestRow || !MakeRows(op)) return AddInPasses(op, plan);
  plan.Add("highway", [=](Lane&) {
    ParallelFor(threads, op.rows(), RowsPerThread(op.length()), [&](int64_t begin, int64_t end) {
      op.arithmetic == DType::kF64 ? ComputeRows<double>(op, begin, end)
                                   : ComputeRows<float>(op, begin, end);
    });
  });
}

}  // namespace cleat::internal::cpu
