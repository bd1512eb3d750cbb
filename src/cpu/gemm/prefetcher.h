#pragma once

#include "cpu/gemm/kernel.h"

namespace cleat::internal::cpu {

// Asks for the lines of what is packed next, a few in each of so many calls of Advance.
template <typename T>
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(Matrix<const T> matrix, int64_t rows, int64_t columns, int64_t calls)
      : run_(matrix.data),
        step_(matrix.column == 1 ? matrix.row : matrix.column),
        length_(matrix.column == 1 ? columns : rows),
        lines_((matrix.column == 1 ? rows : columns) * CeilDiv(length_, kLine)),
        lines_at_a_time_(CeilDiv(lines_, calls)) {}

  void Advance() {
    const int64_t count = std::min(lines_, lines_at_a_time_);
    lines_ -= count;
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(run_ + at_, /*rw=*/0, /*locality=*/2);
      if ((at_ += kLine) >= length_) run_ += step_, at_ = 0;
    }
  }

 private:
  static constexpr int64_t kLine = kLineBytes / sizeof(T);

  const T* run_ = nullptr;  // Of adjacent elements.
  int64_t at_ = 0;
  int64_t step_ = 0;
  int64_t length_ = 0;
  int64_t lines_ = 0;
  int64_t lines_at_a_time_ = 0;
};

}  // namespace cleat::internal::cpu
