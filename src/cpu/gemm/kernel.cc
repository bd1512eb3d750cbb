// The scheme of Goto and van de Geijn (2008). A band of A's rows stays in the second-level cache,
// and passes each panel of B in turn. The first band packs each panel just before its use, and the
// others find them all in that cache. A need not be packed if its rows are near.
//
// Highway includes this file again for each instruction set.
#include "cpu/gemm/kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"
#include "cpu/gemm/band.h"
#include "cpu/gemm/prefetcher.h"
#include "cpu/gemm/tap_runs.h"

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
constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
// A tile's sum is cut into so many, to prefetch between them. With wide vectors there is so much to
// ask for that all of it at once would stall the processor.
constexpr int64_t kStretches = kTileVectors > 2 ? kTileRows : 1;
constexpr int64_t kBandRows = 48;  // If there are several bands.

template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
constexpr int64_t kWidth = kTileVectors* kLanes<T>;

template <typename T>
struct Tile {
  const T* const* a;  // Where each row starts.
  int64_t a_step;
  const T* panel = nullptr;  // [terms][kWidth]
  std::span<const Run> runs = {};
  T* const* c;
  int64_t left = 0;  // In the rows of c.
  T alpha;
  T beta;
  Prefetcher<T>* prefetcher;
};

// It takes the line from another core's cache, where __builtin_prefetch would only share it.
template <typename T>
HWY_INLINE void PrefetchToWrite(const T* place) {
  asm volatile("prefetchw %0" : : "m"(*place));
}

template <int kRows, int kVectors, typename T>
HWY_NOINLINE void MultiplyTile(const Tile<T>& tile) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[kRows * kVectors];  // NOLINT(modernize-avoid-c-arrays): registers
  std::array<const T*, kRows> a;
  std::copy_n(tile.a, kRows, a.begin());
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(d);
  const int64_t step = tile.a_step;
  const int64_t rows_per_run =
      std::ssize(tile.runs) < kStretches ? kTileRows : kTileRows / kStretches;
  int prefetched_rows = 0;
  for (const Run& run : tile.runs) {
    for (int i = 0; i < rows_per_run && prefetched_rows < kRows; ++i) {
      const T* const row = tile.c[prefetched_rows++] + tile.left;
      for (int j = 0; j < kVectors * kLanes<T>; j += kLineBytes / sizeof(T))
        PrefetchToWrite(row + j);
      PrefetchToWrite(row + kVectors * kLanes<T> - 1);
    }
    tile.prefetcher->Advance();
    const T* b = tile.panel + run.in_panel * kWidth<T>;
    const T* const stop = b + run.count * kWidth<T>;
    HWY_UNROLL(4)
    for (int64_t p = run.in_a * step; b != stop; b += kWidth<T>, p += step) {
      HWY_UNROLL(32)
      for (int i = 0; i < kRows * kVectors; ++i) {
        const T* const factors = b + i % kVectors * kLanes<T>;
        // The widest panels do not fit in the first-level cache.
        if (kTileVectors > 2 && i < kVectors) __builtin_prefetch(factors + 4 * kWidth<T>);
        sums[i] = hn::MulAdd(hn::Set(d, a[i / kVectors][p]), hn::Load(d, factors), sums[i]);
      }
    }
  }
  const auto alpha = hn::Set(d, tile.alpha), beta = hn::Set(d, tile.beta);
  const bool adds = tile.beta != 0;
  const int64_t left = tile.left;
  std::array<T*, kRows> c;
  std::copy_n(tile.c, kRows, c.begin());
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i) {
    T* const place = c[i / kVectors] + left + i % kVectors * kLanes<T>;
    const auto scaled = hn::Mul(sums[i], alpha);
    hn::StoreU(adds ? hn::MulAdd(beta, hn::LoadU(d, place), scaled) : scaled, d, place);
  }
}

template <int kRows = kTileRows, int kVectors = kTileVectors, typename T>
HWY_INLINE void MultiplyVectors(int64_t rows, int64_t vectors, const Tile<T>& tile) {
  if (rows < kRows) {
    if constexpr (kRows > 1) MultiplyVectors<kRows - 1, kVectors>(rows, vectors, tile);
  } else if (vectors < kVectors) {
    if constexpr (kVectors > 1) MultiplyVectors<kRows, kVectors - 1>(kRows, vectors, tile);
  } else {
    MultiplyTile<kRows, kVectors>(tile);
  }
}

// For a tile that ends before its last vector does.
template <typename T>
void MultiplyRagged(int64_t rows, int64_t columns, Tile<T> tile) {
  std::array<T, kTileRows * kWidth<T>> whole{};
  std::array<T*, kTileRows> starts;
  T* const* const c = std::exchange(tile.c, starts.data());
  const int64_t left = std::exchange(tile.left, 0);
  for (int64_t i = 0; i < rows; ++i) {
    starts[i] = &whole[i * kWidth<T>];
    if (tile.beta != 0) std::copy_n(c[i] + left, columns, starts[i]);
  }
  MultiplyVectors(rows, CeilDiv(columns, kLanes<T>), tile);
  for (int64_t i = 0; i < rows; ++i) std::copy_n(starts[i], columns, c[i] + left);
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
  if (columns % kLanes<T> != 0) std::fill_n(panel, depth * kWidth<T>, 0);
  if (b.column == 1 && columns % kLanes<T> == 0) {
    for (; p < depth; ++p) {
      for (int64_t j = 0; j < kWidth<T> && j < columns; j += kLanes<T>) {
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

// Equal steps, so that the last is not a short one.
int64_t StepFor(int64_t k) { return RoundUp(CeilDiv(k, CeilDiv<int64_t>(k, kMostDepth)), 4); }

// Steps that keep within a strip need no copy, which is worth their being somewhat short.
int64_t StepOver(const Im2col& a, int64_t k) {
  constexpr int64_t kShortestStep = 96;
  const int64_t strip = StripColumns(a);
  const int64_t step = strip / CeilDiv(strip, kMostDepth);
  return step >= kShortestStep && strip % step == 0 ? step : StepFor(k);
}

template <typename T>
void PackAll(Matrix<const T> b, int64_t k, int64_t n, T* to) {
  for (int64_t p = 0; p < k; p += StepFor(k)) {
    const int64_t depth = std::min(StepFor(k), k - p);
    for (int64_t j = 0; j < n; j += kWidth<T>, to += depth * kWidth<T>) {
      PackPanel(b.At(p, j), depth, std::min(kWidth<T>, n - j), to);
    }
  }
}

// `tile` is the band's first, and is so again afterwards. To copy it would stall the processor.
template <typename T>
void MultiplyByPanel(Tile<T>& tile, int64_t band_rows, int64_t columns) {
  for (int64_t rows = band_rows; rows > 0;) {
    // A tile of one or two rows cannot keep the multipliers busy, so the last two share.
    const int64_t own = rows <= kTileRows ? rows : rows < kTileRows + 3 ? rows / 2 : kTileRows;
    columns % kLanes<T> == 0 ? MultiplyVectors(own, columns / kLanes<T>, tile)
                             : MultiplyRagged(own, columns, tile);
    tile.a += own, tile.c += own, rows -= own;
  }
  tile.a -= band_rows, tile.c -= band_rows;
}

// All the terms, in equal stretches. The last may be empty.
std::array<Run, kStretches> StretchesOf(int64_t depth) {
  const int64_t length = RoundUp(CeilDiv(depth, kStretches), 4);
  std::array<Run, kStretches> runs;
  for (int64_t i = 0; i < kStretches; ++i) {
    const int64_t first = std::min(i * length, depth);
    runs[i] = {first, first, std::min(length, depth - first)};
  }
  return runs;
}

// The band's first tile, for the step of k that begins at `p`. It has no panel or runs yet.
template <typename T>
Tile<T> FirstTile(const GemmBlock<T>& block, const Band<T>& band, int64_t p,
                  Prefetcher<T>& prefetcher) {
  return {.a = band.a.data(),
          .a_step = band.step,
          .c = band.c.data(),
          .alpha = block.alpha,
          .beta = p == 0 ? block.beta : 1,
          .prefetcher = &prefetcher};
}

// One panel for each group of channels, which all the taps share.
template <typename T>
void MultiplyByTaps(const GemmBlock<T>& block, const TapRuns& taps, Tile<T> tile) {
  const View& images = block.gathered.im2col->images;
  const int64_t channels = images.shape[4];
  const Matrix<const T> pixels{reinterpret_cast<const T*>(images.host()), channels, 1};
  const int64_t left = block.gathered.left;
  for (int64_t j = 0; j < std::min(block.n, channels); j += kWidth<T>) {
    PackPanel(pixels.At(taps.first_pixel(), (left + j) % channels), taps.pixels(), kWidth<T>,
              block.scratch);
    for (tile.left = j; tile.left < block.n; tile.left += channels) {
      tile.runs = taps.Of((left + tile.left) / channels);
      MultiplyByPanel(tile, block.m, kWidth<T>);
    }
  }
}

// For a block whose B is an im2col.
template <typename T>
void MultiplyByImages(const GemmBlock<T>& block) {
  const Im2col& im2col = *block.gathered.im2col;
  T* const panel = block.scratch;
  const int64_t step = StepFor(block.k);
  TapRuns taps;
  Prefetcher<T> idle;
  for (int64_t p = 0; p < block.k; p += step) {
    const int64_t depth = std::min(step, block.k - p);
    const Band<T> band(block, 0, block.m, p, depth, panel + kMostSharedPixels * kWidth<T>);
    Tile<T> tile = FirstTile(block, band, p, idle);
    tile.panel = panel;
    if (im2col.images.shape[4] % kWidth<T> == 0 && taps.Find(im2col, p, depth)) {
      MultiplyByTaps(block, taps, tile);
      continue;
    }
    const std::array<Run, kStretches> runs = StretchesOf(depth);
    tile.runs = runs;
    for (; tile.left < block.n; tile.left += kWidth<T>) {
      const int64_t columns = std::min(kWidth<T>, block.n - tile.left);
      if (columns % kLanes<T> != 0) std::fill_n(panel, depth * kWidth<T>, 0);
      GatherIm2col(im2col, {p, block.gathered.left + tile.left}, {depth, columns}, panel,
                   kWidth<T>);
      MultiplyByPanel(tile, block.m, columns);
    }
  }
  if (block.finish != nullptr) (*block.finish)(0, block.m);
}

template <typename T>
void MultiplyAll(const GemmBlock<T>& block) {
  const auto& [a, b, c, m, n, k, alpha, beta, scratch, kept, gathered, finish] = block;
  const bool reads_a = gathered.im2col == nullptr;
  if (!reads_a && gathered.im2col->is_b) return MultiplyByImages(block);
  const int64_t step = reads_a ? StepFor(k) : StepOver(*gathered.im2col, k);
  const int64_t height = m <= Band<T>::kMostRows ? m : kBandRows;
  const int64_t stretches = CeilDiv<int64_t>(height, kTileRows) * kStretches;  // Of a panel.
  T* const room_for_a = scratch + step * RoundUp(height < m ? n : 1, kWidth<T>);
  for (int64_t p = 0; p < k; p += step) {
    const int64_t depth = std::min(step, k - p);
    const std::array<Run, kStretches> runs = StretchesOf(depth);
    for (int64_t top = 0; top < m; top += height) {
      const int64_t rows = std::min(height, m - top);
      const Band<T> band(block, top, rows, p, depth, room_for_a);
      Prefetcher<T> prefetcher;
      if (reads_a && top + rows < m) {
        prefetcher = {a.At(top + rows, p), std::min(height, m - top - rows), depth,
                      stretches * CeilDiv(n, kWidth<T>)};
      }
      Tile<T> tile = FirstTile(block, band, p, prefetcher);
      tile.runs = runs;
      for (int64_t j = 0; j < n; j += kWidth<T>) {
        const int64_t columns = std::min(kWidth<T>, n - j);
        T* const own = scratch + (height < m ? j * depth : 0);
        if (top == 0 && kept.data == nullptr) {
          PackPanel(b.At(p, j), depth, columns, own);
          const int64_t next_j = (j + columns) % n;
          const int64_t next_p = next_j == 0 ? p + depth : p;
          if (next_p < k)
            prefetcher = {b.At(next_p, next_j), std::min(step, k - next_p),
                          std::min(kWidth<T>, n - next_j), stretches};
        }
        tile.panel =
            kept.data == nullptr ? own : kept.data + p * kept.count + (kept.first + j) * depth;
        tile.left = j;
        MultiplyByPanel(tile, band.count, columns);
      }
      if (finish != nullptr && p + depth == k) (*finish)(top, rows);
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
  const auto& [a, b, c, m, n, k, alpha, beta, scratch, kept, gathered, finish] = block;
  for (int64_t i = 0; i < m; ++i) {
    T* const row = c.At(i, 0).data;
    for (int64_t j = 0; j < n; ++j) row[j] = beta == 0 ? 0 : beta * row[j];
    for (int64_t p = 0; p < k; ++p) {
      const T factor = alpha * *a.At(i, p).data;
      for (int64_t j = 0; j < n; ++j) row[j] += factor * *b.At(p, j).data;
    }
  }
  if (finish != nullptr) (*finish)(0, m);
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
