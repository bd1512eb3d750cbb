#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

template <typename T>
void SortRows(const Sort& op, int64_t begin, int64_t end) {
  using Entry = std::pair<T, int64_t>;
  const auto precedes = [descends = op.descends](T a, T b) {
    if (descends) std::swap(a, b);
    return a < b || (!std::isnan(a) && std::isnan(b));
  };
  const auto is_before = [&](const Entry& a, const Entry& b) {
    return precedes(a.first, b.first) || (!precedes(b.first, a.first) && a.second < b.second);
  };
  std::vector<Entry> entries(op.length());
  const int64_t kept = op.kept();
  for (int64_t row = begin; row < end; ++row) {
    const T* x = reinterpret_cast<const T*>(op.x.host()) + row * op.length();
    for (int64_t i = 0; i < op.length(); ++i) entries[i] = {x[i], i};
    std::nth_element(entries.begin(), entries.begin() + kept, entries.end(), is_before);
    std::sort(entries.begin(), entries.begin() + kept, is_before);
    for (int64_t i = 0; i < kept; ++i) {
      reinterpret_cast<T*>(op.values.host())[row * kept + i] = entries[i].first;
      reinterpret_cast<int64_t*>(op.indices.host())[row * kept + i] = entries[i].second;
    }
  }
}

}  // namespace

template <>
void Prepare(Sort& op, int threads, Plan& plan) {
  const auto sort = WithArithmeticType(op.x.dtype, []<typename T>(T) { return &SortRows<T>; });
  plan.Add("loops", [=](Lane&) {
    ParallelFor(threads, op.rows(), kElementsPerThread / op.length(),
                [&](int64_t begin, int64_t end) { sort(op, begin, end); });
  });
}

}  // namespace cleat::internal::cpu
