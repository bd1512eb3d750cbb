// The inner loops of our own product, compiled by Highway for each instruction set.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"

namespace cleat::internal::cpu {

// Element (i, j) is data[i * row + j * column]. One of the two steps is 1.
template <typename T>
struct Matrix {
  Matrix At(int64_t i, int64_t j) const { return {data + i * row + j * column, row, column}; }

  T* data;
  int64_t row;
  int64_t column;
};

// c = alpha * a * b + beta * c, for one thread. c's rows are adjacent elements.
template <typename T>
struct BlockProduct {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  int64_t m;  // At most kMostBlockRows.
  int64_t n;
  int64_t k;
  T alpha;
  T beta;
  T* scratch;  // BlockScratchBytes of them, aligned to a cache line.
};

inline constexpr int64_t kMostBlockRows = 264;
inline constexpr int64_t kBlockColumnMultiple = 32;  // Other widths waste part of a vector.

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kDepthBytes = 1024;  // Of one row of A's block.

// For B's panel and A's block, each with its padding.
constexpr int64_t BlockScratchBytes(int64_t m, int64_t k, int64_t element_size) {
  const int64_t row = RoundUp(std::min(k * element_size, kDepthBytes), kLineBytes) + kLineBytes;
  return (kBlockColumnMultiple + m + 8) * row;
}

// Whether the processor has the wide vectors and fused multiply-adds that the loops are made for.
bool HasGemmKernel();

void MultiplyBlock(const BlockProduct<float>& product);
void MultiplyBlock(const BlockProduct<double>& product);

}  // namespace cleat::internal::cpu
