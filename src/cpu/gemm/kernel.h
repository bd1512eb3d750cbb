// The inner loops of our own Gemm, compiled by Highway for each instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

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

// Stands in for B, unless `data` is null: from column `first` on, of what PackColumns made.
template <typename T>
struct PackedColumns {
  const T* data = nullptr;
  int64_t count = 0;  // Of all columns, rounded up to whole tiles.
  int64_t first = 0;
};

// Stands in for B. Writes `depth` rows from `top` on, of one tile's columns from `left` on.
template <typename T>
using PanelFiller = std::function<void(int64_t top, int64_t depth, int64_t left, T* panel)>;

// c = alpha * a * b + beta * c, for one thread. c's rows are adjacent elements.
template <typename T>
struct GemmBlock {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  int64_t m;  // At most MostBlockRows.
  int64_t n;
  int64_t k;
  T alpha;
  T beta;
  T* scratch;  // BlockScratchBytes of them, aligned to a cache line.
  PackedColumns<T> packed = {};
  const PanelFiller<T>* fill_panel = nullptr;
};

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kWidestTileBytes = 128;  // On any instruction set.
inline constexpr int64_t kMostDepth = 256;        // Of k, at a time.

// A's block then takes half of a small second-level cache.
constexpr int64_t MostBlockRows(int64_t element_size) { return 1056 / element_size; }

// For B's panel and A's block, each with its padding.
constexpr int64_t BlockScratchBytes(int64_t m, int64_t k, int64_t element_size) {
  const int64_t depth = RoundUp(std::min(k, kMostDepth), 16);
  return depth * kWidestTileBytes + (m + 16) * (depth * element_size + kLineBytes);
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
