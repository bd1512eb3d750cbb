#include "cpu/softmax.h"

#include <cmath>
#include <vector>

#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

// A longer row would not stay in the cache, and is better shared between threads.
constexpr int64_t kLongestRow = 1 << 16;

template <typename T>
void ComputeRows(const Softmax& op, int64_t begin, int64_t end) {
  const int64_t length = op.length();
  const Elements x(op.x, op.arithmetic);
  const Elements y(op.y, op.arithmetic);
  std::vector<T> row(length);
  std::vector<T> exponentials(op.logarithm ? length : 0);
  for (int64_t r = begin; r < end; ++r) {
    x.Load(r * length, length, row.data());
    SubtractLargest(std::span(row));
    if (op.logarithm) {
      const T offset = std::log(SumOfExponentials<T>(row, exponentials.data()));
      for (T& value : row) value -= offset;
    } else {
      const T factor = 1 / SumOfExponentials<T>(row, row.data());
      for (T& value : row) value *= factor;
    }
    y.Store(r * length, length, row.data());
  }
}

}  // namespace

void Prepare(Softmax op, int threads, Plan& plan) {
  if (op.x.count() == 0) return;
  if (op.length() > kLongestRow || !MakeRows(op)) return plan.AddInPasses(op);
  plan.Add("highway", [=](Lane&) {
    ParallelFor(threads, op.rows(), kElementsPerThread / op.length(),
                [&](int64_t begin, int64_t end) {
                  op.arithmetic == DType::kF64 ? ComputeRows<double>(op, begin, end)
                                               : ComputeRows<float>(op, begin, end);
                });
  });
}

}  // namespace cleat::internal::cpu
