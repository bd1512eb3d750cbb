// What softmax and cross-entropy share.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/evaluator.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {

// How many rows are worth a thread. A row costs as much as a few hundred elements, however short.
inline int64_t RowsPerThread(int64_t length) { return kElementsPerThread / (length + 256); }

// A few rows and their exponentials. Short rows go together, so that they fill whole vectors.
template <typename T>
class ExponentialRows {
 public:
  explicit ExponentialRows(const View& matrix)
      : matrix_(matrix, DTypeOf<T>()),
        length_(matrix.shape[1]),
        capacity_(std::max<int64_t>(std::min(kTileSize / length_, matrix.shape[0]), 1)),
        shifted_(capacity_ * length_),
        exponentials_(capacity_ * length_) {}

  // Takes as many of rows [begin, end) as fit, and returns how many that is.
  int64_t Load(int64_t begin, int64_t end) {
    const int64_t rows = std::min(capacity_, end - begin);
    matrix_.Load(begin * length_, rows * length_, shifted_.data());
    // exp overflows float above 88.7; the shift prevents that and cancels in the quotient.
    for (int64_t row = 0; row < rows; ++row) {
      const T largest = simd_.max(shifted(row).data(), length_);
      for (T& value : shifted(row)) value -= largest;
    }
    simd_.Apply(Primitive::kExp, shifted_.data(), nullptr, exponentials_.data(), rows * length_);
    return rows;
  }

  // Each row less its largest element, and exp of that. The rows of each follow one another.
  std::span<T> shifted(int64_t row) { return std::span(shifted_).subspan(row * length_, length_); }
  std::span<T> exponentials(int64_t row) {
    return std::span(exponentials_).subspan(row * length_, length_);
  }

  T Sum(int64_t row) {
    double sum = 0;
    for (int64_t i = 0; i < length_; i += kTileSize) {
      sum += simd_.sum(&exponentials(row)[i], std::min(kTileSize, length_ - i));
    }
    return static_cast<T>(sum);
  }

 private:
  const SimdKernels<T>& simd_ = Simd<T>();
  Elements matrix_;
  int64_t length_;
  int64_t capacity_;
  std::vector<T> shifted_;
  std::vector<T> exponentials_;
};

}  // namespace cleat::internal::cpu
