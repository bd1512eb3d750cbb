// The steps that softmax and cross-entropy share, on one row.
#pragma once

#include <algorithm>
#include <span>

#include "cpu/evaluator.h"

namespace cleat::internal::cpu {

// exp overflows float above 88.7; the shift prevents that and cancels in the quotient.
template <typename T>
void SubtractLargest(std::span<T> row) {
  const T largest = Simd<T>().max(row.data(), row.size());
  for (T& value : row) value -= largest;
}

// Leaves the exponentials in `out`, which may be the row.
template <typename T>
T SumOfExponentials(std::span<const T> row, T* out) {
  const SimdKernels<T>& simd = Simd<T>();
  double sum = 0;
  for (size_t i = 0; i < row.size(); i += kTileSize) {
    const size_t count = std::min<size_t>(kTileSize, row.size() - i);
    simd.Apply(Primitive::kExp, &row[i], nullptr, out + i, count);
    sum += simd.sum(out + i, count);
  }
  return static_cast<T>(sum);
}

}  // namespace cleat::internal::cpu
