// Works through blocks of scores that stay in the cache, with a softmax that is corrected as it
// goes (Dao et al., 2022). One thread makes each sum, so none depends on the number of threads.
#include "device/lowering/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/gemm/kernel.h"
#include "cpu/ops.h"
#include "cpu/simd.h"
#include "device/parallel.h"
#include "ir/elements.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kBlockQueries = 64;
constexpr int64_t kBlockKeys = 128;
static_assert(kBlockKeys <= MostRowsInOneBand(sizeof(double)));

template <typename T>
Matrix<T> Turned(const Matrix<T>& matrix) {
  return {matrix.data, matrix.column, matrix.row};
}

// One thread's work on one head.
template <typename T>
class Head {
 public:
  static constexpr int64_t kScores = kBlockQueries * kBlockKeys;
  static constexpr int64_t kScratch =
      2 * kScores +
      BlockScratchBytes(kBlockKeys, Attention::kLargestHead, Attention::kLargestHead, sizeof(T)) /
          sizeof(T);

  // `number` counts the heads of all samples.
  Head(const Attention& op, int64_t number, T* scratch)
      : op_(op),
        number_(number),
        sample_(number / op.heads()),
        head_(number % op.heads()),
        log_sums_(reinterpret_cast<T*>(op.log_sums.host()) + 2 * number * op.queries()),
        weights_{scratch, kBlockKeys, 1},
        slopes_{scratch + kScores, kBlockKeys, 1},
        packing_(scratch + 2 * kScores) {
    if (op.dscores) dscores_.emplace(*op.dscores, DTypeOf<T>());
    if (!op.mask) return;
    const View sample = op.mask->Sliced(0, sample_, sample_ + 1);
    mask_.emplace(sample.Sliced(1, head_, head_ + 1), DTypeOf<T>());
  }

  // For the block of queries from `top` on.
  void Forward(int64_t top) {
    const int64_t rows = std::min(kBlockQueries, op_.queries() - top);
    const Matrix<T> y = RowsOf(op_.y, top);
    Clear(y, rows);
    std::array<T, kBlockQueries> largest;
    std::array<T, kBlockQueries> sums{};
    largest.fill(-kInfinity);
    ForEachBlock(top, rows, [&](int64_t left, int64_t columns) {
      for (int64_t i = 0; i < rows; ++i) {
        T* const row = weights_.At(i, 0).data;
        const T before = largest[i];
        largest[i] = std::max(before, simd_.max(row, columns));
        const T shift = largest[i] == -kInfinity ? 0 : largest[i];
        const T correction = std::exp2(before - shift);
        Exponentiate(row, columns, shift, 0);
        sums[i] = sums[i] * correction + simd_.sum(row, columns);
        if (correction != 1) Scale(y.At(i, 0).data, correction);
        Drop(top + i, left, {row, columns + 0UL});
      }
      Multiply(weights_, RowsOf(op_.v, left), y, {rows, op_.size(), columns}, 1, 1);
    });
    for (int64_t i = 0; i < rows; ++i) {
      Scale(y.At(i, 0).data, sums[i] == 0 ? 0 : 1 / sums[i]);
      log_sums_[2 * (top + i)] = sums[i] == 0 ? kInfinity : largest[i];
      log_sums_[2 * (top + i) + 1] = sums[i] == 0 ? 0 : std::log2(sums[i]);
    }
  }

  // The first of the heads that share keys clears their gradients.
  void Backward(bool is_first) {
    if (is_first) Clear(RowsOf(op_.gradient->dk, 0), op_.keys());
    if (is_first) Clear(RowsOf(op_.gradient->dv, 0), op_.keys());
    for (int64_t top = 0; top < op_.queries(); top += kBlockQueries) BackwardFrom(top);
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kLowestMask = std::numeric_limits<T>::lowest() / 2;

  void BackwardFrom(int64_t top) {
    const int64_t rows = std::min(kBlockQueries, op_.queries() - top);
    const int64_t size = op_.size();
    const Attention::Gradient& gradient = *op_.gradient;
    const Matrix<T> dy = RowsOf(gradient.dy, top);
    const Matrix<T> dq = RowsOf(gradient.dq, top);
    const auto scale = static_cast<T>(op_.scale);
    Clear(dq, rows);
    std::array<T, kBlockQueries> mean_slopes{};  // Of each row's weights, weighted by them.
    for (int64_t i = 0; i < rows; ++i) {
      simd_.Apply(Primitive::kMultiply, dy.At(i, 0).data, RowsOf(op_.y, top + i).data, slopes_.data,
                  size);
      mean_slopes[i] = simd_.sum(slopes_.data, size);
    }
    ForEachBlock(top, rows, [&](int64_t left, int64_t columns) {
      Multiply(dy, Turned(RowsOf(op_.v, left)), slopes_, {rows, columns, size}, 1, 0);
      for (int64_t i = 0; i < rows; ++i) {
        T* const weights = weights_.At(i, 0).data;
        T* const slopes = slopes_.At(i, 0).data;
        Exponentiate(weights, columns, log_sums_[2 * (top + i)], log_sums_[2 * (top + i) + 1]);
        const T mean = mean_slopes[i];
        Drop(top + i, left, {slopes, columns + 0UL});
        // With a whole row in hand, take back what rounding y and the mean lost.
        T excess = 0;
        if (op_.keys() <= kBlockKeys) {
          for (int64_t j = 0; j < columns; ++j) excess += weights[j] * (slopes[j] - mean);
        }
        for (int64_t j = 0; j < columns; ++j) slopes[j] = weights[j] * (slopes[j] - mean - excess);
        Drop(top + i, left, {weights, columns + 0UL});
        if (dscores_)
          dscores_->Store((number_ * op_.queries() + top + i) * op_.keys() + left, columns, slopes);
      }
      Multiply(slopes_, RowsOf(op_.k, left), dq, {rows, size, columns}, scale, 1);
      Multiply(Turned(slopes_), RowsOf(op_.q, top), RowsOf(gradient.dk, left),
               {columns, size, rows}, scale, 1);
      Multiply(Turned(weights_), dy, RowsOf(gradient.dv, left), {columns, size, rows}, 1, 1);
    });
  }

  // Calls use(first key, keys) with the scores, as powers of two, in weights_, for each block that
  // these queries see.
  template <typename Use>
  void ForEachBlock(int64_t top, int64_t rows, const Use& use) {
    const int64_t end = std::min(op_.keys(), top + rows + op_.causal_offset);
    for (int64_t left = 0; left < end; left += kBlockKeys) {
      const int64_t columns = std::min(kBlockKeys, end - left);
      Multiply(RowsOf(op_.q, top), Turned(RowsOf(op_.k, left)), weights_,
               {rows, columns, op_.size()}, static_cast<T>(op_.scale * std::numbers::log2e), 0);
      for (int64_t i = 0; i < rows; ++i)
        Hide(top + i, left, {weights_.At(i, 0).data, columns + 0UL});
      use(left, columns);
    }
  }

  void Hide(int64_t query, int64_t left, std::span<T> scores) const {
    const int64_t seen =
        std::clamp<int64_t>(query + op_.causal_offset + 1 - left, 0, std::ssize(scores));
    std::fill(scores.begin() + seen, scores.end(), -kInfinity);
    if (!mask_) return;
    std::array<T, kBlockKeys> mask;
    mask_->Load(query * op_.keys() + left, seen, mask.data());
    const bool adds = op_.mask->dtype != DType::kBool;
    for (int64_t j = 0; j < seen; ++j) {
      // The lowest number, a common mask, must not overflow.
      const T term = mask[j] == -kInfinity ? mask[j] : std::max(mask[j], kLowestMask);
      scores[j] = adds           ? scores[j] + term * std::numbers::log2e_v<T>
                  : mask[j] != 0 ? scores[j]
                                 : -kInfinity;
    }
  }

  void Drop(int64_t query, int64_t left, std::span<T> row) const {
    if (!op_.dropout) return;
    const uint64_t seed = reinterpret_cast<const uint64_t*>(op_.dropout->seeds.host())[number_];
    const uint32_t threshold = op_.dropout->threshold();
    const auto factor = static_cast<T>(op_.dropout->kept_factor());
    uint64_t place = query * op_.keys() + left;
    for (T& value : row) value *= Attention::Dropout::Hash(seed, place++) < threshold ? 0 : factor;
  }

  // Weights below the least normal number would slow the matmuls down, and add nothing to them.
  void Exponentiate(T* row, int64_t count, T shift, T rest) const {
    constexpr T kFloor = sizeof(T) == sizeof(float) ? -64 : -600;
    for (int64_t j = 0; j < count; ++j) {
      const T shifted = (row[j] - shift - rest) * std::numbers::ln2_v<T>;
      row[j] = shifted < kFloor ? -kInfinity : shifted;
    }
    simd_.Apply(Primitive::kExp, row, nullptr, row, count);
  }

  Matrix<T> RowsOf(const View& view, int64_t first) const {
    const int64_t head = head_ / (op_.heads() / view.shape[1]);
    return {reinterpret_cast<T*>(view.host()) + sample_ * view.strides[0] + head * view.strides[1] +
                first * view.strides[2],
            view.strides[2], 1};
  }

  void Clear(const Matrix<T>& matrix, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) std::fill_n(matrix.At(i, 0).data, op_.size(), 0);
  }

  void Scale(T* row, T factor) const {
    for (T& value : std::span(row, op_.size())) value *= factor;
  }

  // c = alpha * a * b + beta * c, where the sizes are m, n and k.
  void Multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c,
                const std::array<int64_t, 3>& sizes, T alpha, T beta) const {
    MultiplyBlock({{a.data, a.row, a.column},
                   {b.data, b.row, b.column},
                   c,
                   sizes[0],
                   sizes[1],
                   sizes[2],
                   alpha,
                   beta,
                   packing_});
  }

  const SimdKernels<T>& simd_ = Simd<T>();
  const Attention& op_;
  int64_t number_;
  int64_t sample_;
  int64_t head_;
  T* log_sums_;
  Matrix<T> weights_;
  Matrix<T> slopes_;  // Of the weights, and then of the scores.
  T* packing_;
  std::optional<Elements> mask_;
  std::optional<Elements> dscores_;
};

// A task is a block of queries, or backward all the heads that share their keys.
template <typename T>
void RunTask(const Attention& op, int64_t task, T* scratch) {
  const int64_t blocks = CeilDiv(op.queries(), kBlockQueries);
  if (!op.gradient) {
    // The longest first.
    return Head<T>(op, task / blocks, scratch)
        .Forward((blocks - 1 - task % blocks) * kBlockQueries);
  }
  const int64_t sharers = op.heads() / op.key_heads();
  for (int64_t i = 0; i < sharers; ++i) Head<T>(op, task * sharers + i, scratch).Backward(i == 0);
}

template <typename T>
void AddLaunch(const Attention& op, int threads, Plan& plan) {
  const int64_t tasks =
      op.batch() *
      (op.gradient ? op.key_heads() : op.heads() * CeilDiv(op.queries(), kBlockQueries));
  const bool is_small = op.q.count() / op.size() * op.keys() < kElementsPerThread / 4;
  const int64_t workers = is_small ? 1 : std::min<int64_t>(threads, tasks);
  auto* scratch =
      reinterpret_cast<T*>(plan.Scratch(DTypeOf<T>(), {workers, Head<T>::kScratch}).host());
  plan.Add("highway", [=](Lane&) {
    std::atomic<int64_t> next = 0;
    ParallelFor(threads, workers, 1, [&](int64_t worker, int64_t /*end*/) {
      for (int64_t task = next++; task < tasks; task = next++) {
        RunTask(op, task, scratch + worker * Head<T>::kScratch);
      }
    });
  });
}

}  // namespace

template <>
void Prepare(Attention& op, int threads, Plan& plan) {
  LowerAttention(op, op.arithmetic(), 1, plan, [&](const Attention& lowered) {
    (op.arithmetic() == DType::kF64 ? AddLaunch<double> : AddLaunch<float>)(lowered, threads, plan);
  });
}

}  // namespace cleat::internal::cpu
