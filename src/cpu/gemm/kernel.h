// The inner loops of our own Gemm, compiled by Highway for each instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/arithmetic.h"
#include "ir/gemm.h"

namespace cleat::internal::cpu {

// Element (i, j) is data[i * row + j * column]. One of the two steps is 1.
template <typename T>
struct Matrix {
  Matrix At(int64_t i, int64_t j) const { return {data + i * row + j * column, row, column}; }

  T* data;
  int64_t row;
  int64_t column;
};

// Stands in for B, unless `data` is null: from column `first` on, of what PackColumns made.
template <typename T>
struct PackedColumns {
  const T* data = nullptr;
  int64_t count = 0;  // Of all columns, rounded up to whole tiles.
  int64_t first = 0;
};

// Stands in for an operand: part of an implicit im2col, from this row or column on. Then beta is 0.
// If it is B, the block is at most one band, and its scratch has room for kMostSharedPixels more
// rows of a panel.
struct Gathered {
  const Im2col* im2col = nullptr;
  int64_t top = 0;
  int64_t left = 0;
};

// c = alpha * a * b + beta * c, for one thread. c's rows are adjacent elements.
template <typename T>
struct GemmBlock {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  int64_t m;
  int64_t n;
  int64_t k;
  T alpha;
  T beta;
  T* scratch;  // BlockScratchBytes of them, aligned to a cache line.
  PackedColumns<T> packed = {};
  Gathered gathered = {};
  // Called for rows of c as soon as they are whole, while they are in the cache.
  const std::function<void(int64_t top, int64_t rows)>* finish = nullptr;
};

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kWidestTileBytes = 256;  // On any instruction set.
inline constexpr int64_t kMostDepth = 256;        // Of k, at a time.

// So many rows of A take half of a small second-level cache. More are cut into bands.
constexpr int64_t MostRowsInOneBand(int64_t element_size) { return 1056 / element_size; }

// For B's panels and a band of A, each with its padding.
constexpr int64_t BlockScratchBytes(int64_t m, int64_t n, int64_t k, int64_t element_size) {
  const int64_t depth = RoundUp(std::min(k, kMostDepth), 16);
  const int64_t rows = std::min(m, MostRowsInOneBand(element_size));
  return depth * RoundUp(rows < m ? n * element_size : 1, kWidestTileBytes) +
         (rows + 16) * (depth * element_size + kLineBytes);
}

// Blocks of C that are a multiple of this wide waste no part of a tile.
int64_t TileBytes();

// Whether the processor has the wide vectors and fused multiply-adds that the loops are made for.
// If not, MultiplyBlock is slow, and nothing can be packed.
inline bool HasGemmKernel() { return TileBytes() > 0; }

// Packs all of a k by n matrix as MultiplyBlock would, with n rounded up to whole tiles.
void PackColumns(Matrix<const float> b, int64_t k, int64_t n, float* to);
void PackColumns(Matrix<const double> b, int64_t k, int64_t n, double* to);

void MultiplyBlock(const GemmBlock<float>& block);
void MultiplyBlock(const GemmBlock<double>& block);

}  // namespace cleat::internal::cpu
