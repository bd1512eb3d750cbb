// The scheme of Goto and van de Geijn (2008), for a block of A that stays in the second-level
// cache. Each panel of B is packed just before its use and stays in the first level while all of
// A's rows pass it. So B is read from memory once, and A need not be packed if its rows are near.
//
// Highway includes this file again for each instruction set.
#include "cpu/gemm/kernel.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace cleat::internal::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A tile of C, in rows of whole vectors, nearly fills the registers.
constexpr int kTileRows = HWY_TARGET == HWY_AVX2 ? 6 : 8;
constexpr int kTileVectors = 2;

template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
constexpr int64_t kWidth = kTileVectors* kLanes<T>;

template <typename T>
struct Tile {
  Matrix<const T> a;
  const T* panel;  // [depth][kWidth]
  int64_t depth;
  T* c;
  int64_t c_row;
  T alpha;
  T beta;
};

template <int kRows, typename T>
HWY_NOINLINE void MultiplyTile(const Tile<T>& tile) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[kRows * kTileVectors];  // NOLINT(modernize-avoid-c-arrays): registers
  const auto place_of = [c = tile.c, c_row = tile.c_row](int i) {
    return c + i / kTileVectors * c_row + i % kTileVectors * kLanes<T>;
  };
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kTileVectors; ++i) {
    sums[i] = hn::Zero(d);
    __builtin_prefetch(place_of(i) + (i % 2) * (kLanes<T> - 1), /*rw=*/1);
  }
  const T* a = tile.a.data;
  const int64_t row = tile.a.row;
  const int64_t column = tile.a.column;
  const T* const end = tile.panel + tile.depth * kWidth<T>;
  HWY_UNROLL(4)
  for (const T* b = tile.panel; b != end; b += kWidth<T>, a += column) {
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kTileVectors; ++i) {
      sums[i] = hn::MulAdd(hn::Set(d, a[i / kTileVectors * row]),
                           hn::Load(d, b + i % kTileVectors * kLanes<T>), sums[i]);
    }
  }
  const auto alpha = hn::Set(d, tile.alpha), beta = hn::Set(d, tile.beta);
  const bool adds = tile.beta != 0;
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kTileVectors; ++i) {
    const auto scaled = hn::Mul(sums[i], alpha);
    hn::StoreU(adds ? hn::MulAdd(beta, hn::LoadU(d, place_of(i)), scaled) : scaled, d, place_of(i));
  }
}

template <int kRows = kTileRows, typename T>
void MultiplyRows(int64_t rows, const Tile<T>& tile) {
  if (rows == kRows) return MultiplyTile<kRows>(tile);
  if constexpr (kRows > 1) MultiplyRows<kRows - 1>(rows, tile);
}

// For a tile that ends before its last vector does.
template <typename T>
void MultiplyRagged(int64_t rows, int64_t columns, Tile<T> tile) {
  T whole[kTileRows * kWidth<T>] = {};  // NOLINT(modernize-avoid-c-arrays): Highway's idiom
  T* const c = std::exchange(tile.c, whole);
  const int64_t c_row = std::exchange(tile.c_row, kWidth<T>);
  for (int64_t i = 0; i < rows && tile.beta != 0; ++i) {
    std::copy_n(c + i * c_row, columns, whole + i * kWidth<T>);
  }
  MultiplyRows(rows, tile);
  for (int64_t i = 0; i < rows; ++i) std::copy_n(whole + i * kWidth<T>, columns, c + i * c_row);
}

// Transposes a square of 16-byte rows into the panel.
template <typename T>
HWY_INLINE void TransposeSquare(const T* from, int64_t step, T* to) {
  const hn::Full128<T> d;
  const auto r0 = hn::LoadU(d, from), r1 = hn::LoadU(d, from + step);
  const auto low = hn::InterleaveLower(d, r0, r1), high = hn::InterleaveUpper(d, r0, r1);
  if constexpr (sizeof(T) == 8) {
    hn::Store(low, d, to);
    hn::Store(high, d, to + kWidth<T>);
  } else {
    const auto r2 = hn::LoadU(d, from + 2 * step), r3 = hn::LoadU(d, from + 3 * step);
    const auto low2 = hn::InterleaveLower(d, r2, r3), high2 = hn::InterleaveUpper(d, r2, r3);
    hn::Store(hn::ConcatLowerLower(d, low2, low), d, to);
    hn::Store(hn::ConcatUpperUpper(d, low2, low), d, to + kWidth<T>);
    hn::Store(hn::ConcatLowerLower(d, high2, high), d, to + 2 * kWidth<T>);
    hn::Store(hn::ConcatUpperUpper(d, high2, high), d, to + 3 * kWidth<T>);
  }
}

template <typename T>
void PackPanel(Matrix<const T> b, int64_t depth, int64_t columns, T* panel) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kSquare = 16 / sizeof(T);
  int64_t p = 0;
  if (columns < kWidth<T>) std::fill_n(panel, depth * kWidth<T>, 0);
  if (b.column == 1 && columns == kWidth<T>) {
    for (; p < depth; ++p) {
      for (int64_t j = 0; j < kWidth<T>; j += kLanes<T>) {
        hn::Store(hn::LoadU(d, b.data + p * b.row + j), d, panel + p * kWidth<T> + j);
      }
    }
  } else if (b.column != 1 && columns % kSquare == 0) {
    const int64_t whole = depth / kSquare * kSquare;
    for (int64_t j = 0; j < columns; j += kSquare) {
      const T* from = b.At(0, j).data;
      for (p = 0; p < whole; p += kSquare) {
        TransposeSquare(from + p, b.column, panel + p * kWidth<T> + j);
      }
    }
  }
  for (; p < depth; ++p) {
    for (int64_t j = 0; j < columns; ++j) panel[p * kWidth<T> + j] = *b.At(p, j).data;
  }
}

// Asks for the next panel's lines a few at a time, while the tiles of this one are computed.
template <typename T>
class PanelPrefetcher {
 public:
  PanelPrefetcher(Matrix<const T> b, int64_t depth, int64_t columns, int64_t tiles)
      : next_(b.data),
        step_(b.column == 1 ? b.row : b.column),
        runs_(columns <= 0    ? 0
              : b.column == 1 ? depth
                              : columns),
        length_(b.column == 1 ? columns : depth),
        runs_per_tile_(CeilDiv(runs_, tiles)) {}

  void Advance() {
    for (int64_t run = 0; run < runs_per_tile_ && runs_ > 0; ++run, --runs_, next_ += step_) {
      for (int64_t i = 0; i < length_; i += kLineBytes / sizeof(T)) {
        __builtin_prefetch(next_ + i, /*rw=*/0, /*locality=*/2);
        asm volatile("");  // Or GCC takes the loop for one with no effect.
      }
    }
  }

 private:
  const T* next_;
  int64_t step_;
  int64_t runs_;
  int64_t length_;
  int64_t runs_per_tile_;
};

// A's block, and where each tile's rows start.
template <typename T>
struct Block {
  Matrix<const T> RowsFrom(int64_t i) const {
    return tile_step > 0 ? Matrix<const T>{a.data + i / kTileRows * tile_step, a.row, a.column}
                         : a.At(i, 0);
  }

  Matrix<const T> a;
  int64_t tile_step = 0;  // 0 unless it is packed from columns.
};

template <typename T>
Block<T> PackBlock(Matrix<const T> a, int64_t rows, int64_t depth, int64_t columns_of_b, T* to) {
  if (a.column == 1) {
    // Rows a multiple of a page apart would crowd into a few sets of the caches.
    if (a.row * sizeof(T) % 4096 != 0 || columns_of_b <= 2 * kWidth<T>) return {a};
    const int64_t pitch = depth + kLineBytes / sizeof(T);
    for (int64_t i = 0; i < rows; ++i) std::copy_n(a.At(i, 0).data, depth, to + i * pitch);
    return {{to, pitch, 1}};
  }
  const int64_t tile_step = depth * kTileRows + kLineBytes / sizeof(T);
  for (int64_t p = 0; p < depth; ++p) {
    const T* from = a.At(0, p).data;
    T* into = to + p * kTileRows;
    int64_t i = 0;
    for (; i + kTileRows <= rows; i += kTileRows, into += tile_step) {
      std::memcpy(into, from + i, kTileRows * sizeof(T));
    }
    std::copy(from + i, from + rows, into);
  }
  return {{to, 1, kTileRows}, tile_step};
}

// Equal steps, so that the last is not a short one.
int64_t StepFor(int64_t k) { return RoundUp(CeilDiv(k, CeilDiv<int64_t>(k, kMostDepth)), 4); }

template <typename T>
void PackAll(Matrix<const T> b, int64_t k, int64_t n, T* to) {
  for (int64_t p = 0; p < k; p += StepFor(k)) {
    const int64_t depth = std::min(StepFor(k), k - p);
    for (int64_t j = 0; j < n; j += kWidth<T>, to += depth * kWidth<T>) {
      PackPanel(b.At(p, j), depth, std::min(kWidth<T>, n - j), to);
    }
  }
}

template <typename T>
void MultiplyAll(const GemmBlock<T>& block) {
  const auto& [a, b, c, m, n, k, alpha, beta, scratch, kept, fill_panel] = block;
  const int64_t step = StepFor(k);
  T* const packed = scratch + step * kWidth<T>;
  const bool reads_b = kept.data == nullptr && fill_panel == nullptr;
  for (int64_t p = 0; p < k; p += step) {
    const int64_t depth = std::min(step, k - p);
    const Block<T> block = PackBlock(a.At(0, p), m, depth, n, packed);
    for (int64_t j = 0; j < n; j += kWidth<T>) {
      const int64_t columns = std::min(kWidth<T>, n - j);
      if (reads_b) PackPanel(b.At(p, j), depth, columns, scratch);
      if (fill_panel != nullptr) (*fill_panel)(p, depth, j, scratch);
      const T* const panel =
          kept.data == nullptr ? scratch : kept.data + p * kept.count + (kept.first + j) * depth;
      const bool is_last = j + columns == n;
      const int64_t next_p = is_last ? p + depth : p;
      const int64_t next_j = is_last ? 0 : j + columns;
      PanelPrefetcher<T> prefetcher(b.At(std::min(next_p, k - 1), next_j),
                                    std::min(step, k - next_p), std::min(kWidth<T>, n - next_j),
                                    CeilDiv<int64_t>(m, kTileRows));
      for (int64_t i = 0; i < m;) {
        int64_t rows = std::min<int64_t>(kTileRows, m - i);
        // A tile of one or two rows cannot keep the multipliers busy, so the last two share.
        if (block.tile_step == 0 && m - i > kTileRows && m - i < 2 * kTileRows) rows = (m - i) / 2;
        const Tile<T> tile{block.RowsFrom(i), panel, depth, c.At(i, j).data, c.row, alpha,
                           p == 0 ? beta : 1};
        if (reads_b) prefetcher.Advance();
        columns == kWidth<T> ? MultiplyRows(rows, tile) : MultiplyRagged(rows, columns, tile);
        i += rows;
      }
    }
  }
}

}  // namespace

int64_t WidthInBytes() { return kWidth<float> * sizeof(float); }
void MultiplyFloats(const GemmBlock<float>& block) { MultiplyAll(block); }
void MultiplyDoubles(const GemmBlock<double>& block) { MultiplyAll(block); }
void PackFloats(Matrix<const float> b, int64_t k, int64_t n, float* to) { PackAll(b, k, n, to); }
void PackDoubles(Matrix<const double> b, int64_t k, int64_t n, double* to) { PackAll(b, k, n, to); }
#else
template <typename T>
void MultiplyPlainly(const GemmBlock<T>& block) {
  const auto& [a, b, c, m, n, k, alpha, beta, scratch, kept, fill_panel] = block;
  for (int64_t i = 0; i < m; ++i) {
    T* const row = c.At(i, 0).data;
    for (int64_t j = 0; j < n; ++j) row[j] = beta == 0 ? 0 : beta * row[j];
    for (int64_t p = 0; p < k; ++p) {
      const T factor = alpha * *a.At(i, p).data;
      for (int64_t j = 0; j < n; ++j) row[j] += factor * *b.At(p, j).data;
    }
  }
}

int64_t WidthInBytes() { return 0; }
void MultiplyFloats(const GemmBlock<float>& block) { MultiplyPlainly(block); }
void MultiplyDoubles(const GemmBlock<double>& block) { MultiplyPlainly(block); }
void PackFloats(Matrix<const float> /*b*/, int64_t /*k*/, int64_t /*n*/, float* /*to*/) {}
void PackDoubles(Matrix<const double> /*b*/, int64_t /*k*/, int64_t /*n*/, double* /*to*/) {}
#endif

}  // namespace cleat::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cleat::internal::cpu {

HWY_EXPORT(WidthInBytes);
HWY_EXPORT(MultiplyFloats);
HWY_EXPORT(MultiplyDoubles);
HWY_EXPORT(PackFloats);
HWY_EXPORT(PackDoubles);

int64_t TileBytes() { return HWY_DYNAMIC_DISPATCH(WidthInBytes)(); }

void PackColumns(Matrix<const float> b, int64_t k, int64_t n, float* to) {
  HWY_DYNAMIC_DISPATCH(PackFloats)(b, k, n, to);
}

void PackColumns(Matrix<const double> b, int64_t k, int64_t n, double* to) {
  HWY_DYNAMIC_DISPATCH(PackDoubles)(b, k, n, to);
}

void MultiplyBlock(const GemmBlock<float>& block) { HWY_DYNAMIC_DISPATCH(MultiplyFloats)(block); }

void MultiplyBlock(const GemmBlock<double>& block) { HWY_DYNAMIC_DISPATCH(MultiplyDoubles)(block); }

}  // namespace cleat::internal::cpu
#endif
