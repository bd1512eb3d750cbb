#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kLinesTogether = 64;  // Neighbours, which are scanned side by side.

// The running totals of floats are doubles, or a long sum would stop growing.
template <typename T>
void ScanLines(const Scan& op, int64_t outer, int64_t first) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const int64_t length = op.x.shape[1];
  const int64_t inner = op.x.shape[2];
  const int64_t lines = std::min(kLinesTogether, inner - first);
  std::array<Total, kLinesTogether> totals;
  for (int64_t i = 0; i < length; ++i) {
    const int64_t start = (outer * length + (op.reverses ? length - 1 - i : i)) * inner + first;
    const T* x = reinterpret_cast<const T*>(op.x.host()) + start;
    T* y = reinterpret_cast<T*>(op.y.host()) + start;
    for (int64_t n = 0; n < lines; ++n) {
      totals[n] = i == 0 ? x[n] : Combine<Total>(op.how, totals[n], x[n]);
      y[n] = static_cast<T>(totals[n]);
    }
  }
}

}  // namespace

template <>
void Prepare(Scan& op, int threads, Plan& plan) {
  const int64_t bands = CeilDiv(op.x.shape[2], kLinesTogether);
  const int64_t tasks = op.x.shape[0] * bands;
  const auto scan = WithArithmeticType(op.x.dtype, []<typename T>(T) { return &ScanLines<T>; });
  plan.Add("loops", [=](Lane&) {
    ParallelFor(threads, tasks, kElementsPerThread / (op.x.count() / tasks),
                [&](int64_t begin, int64_t end) {
                  for (int64_t task = begin; task < end; ++task)
                    scan(op, task / bands, task % bands * kLinesTogether);
                });
  });
}

}  // namespace cleat::internal::cpu
