// Lays out the rows of A that our Gemm's tiles read. It is the same for every instruction set.
#pragma once

#include <array>
#include <cstring>

#include "cpu/gemm/im2col.h"
#include "cpu/gemm/kernel.h"

namespace cleat::internal::cpu {

inline constexpr int kTileRows = 6;

// Some rows of A, over one step of k, and the rows of C that they add to.
template <typename T>
struct Band {
  // Rows of an im2col that lie in the padding are left out.
  Band(const GemmBlock<T>& block, int64_t top, int64_t rows, int64_t p, int64_t depth, T* room) {
    const Im2col* im2col = block.gathered.im2col;
    const int64_t pitch = RoundUp<int64_t>(depth, kLineBytes / sizeof(T)) + kLineBytes / sizeof(T);
    const Matrix<const T> from = block.a.At(top, p);
    if (im2col != nullptr && !im2col->is_b) {
      std::array<const void*, kMostRows> starts;
      GatherIm2col(*im2col, {block.gathered.top + top, p}, {rows, depth}, room, pitch,
                   starts.data());
      for (int64_t i = 0; i < rows; ++i) {
        T* const of_c = block.c.At(top + i, 0).data;
        if (starts[i] != nullptr) {
          Add(static_cast<const T*>(starts[i]), of_c);
        } else if (p == 0) {
          std::fill_n(of_c, block.n, 0);
        }
      }
    } else if (from.column == 1) {
      // Rows a multiple of a page apart would crowd into a few sets of the caches.
      const bool copies =
          from.row * sizeof(T) % 4096 == 0 && block.n * sizeof(T) > kWidestTileBytes;
      for (int64_t i = 0; i < rows; ++i) {
        if (copies) std::copy_n(from.At(i, 0).data, depth, room + i * pitch);
        Add(copies ? room + i * pitch : from.At(i, 0).data, block.c.At(top + i, 0).data);
      }
    } else {
      const int64_t tile_step = depth * kTileRows + kLineBytes / sizeof(T);
      PackColumnsOfTiles(from, rows, depth, room, tile_step);
      step = kTileRows;
      for (int64_t i = 0; i < rows; ++i) {
        Add(room + i / kTileRows * tile_step + i % kTileRows, block.c.At(top + i, 0).data);
      }
    }
  }

  static void PackColumnsOfTiles(Matrix<const T> a, int64_t rows, int64_t depth, T* to,
                                 int64_t tile_step) {
    for (int64_t p = 0; p < depth; ++p) {
      const T* from = a.At(0, p).data;
      T* into = to + p * kTileRows;
      int64_t i = 0;
      for (; i + kTileRows <= rows; i += kTileRows, into += tile_step) {
        std::memcpy(into, from + i, kTileRows * sizeof(T));
      }
      std::copy(from + i, from + rows, into);
    }
  }

  void Add(const T* of_a, T* of_c) { a[count] = of_a, c[count++] = of_c; }

  static constexpr int64_t kMostRows = MostRowsInOneBand(sizeof(T));
  std::array<const T*, kMostRows> a;
  std::array<T*, kMostRows> c;
  int64_t count = 0;
  int64_t step = 1;  // Along a row of A.
};

}  // namespace cleat::internal::cpu
