#include "opencl/ops/attention_check.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace cleat::internal::opencl {
namespace {

// Two heads share their keys. Each side has a whole tile and part of another, and the causal offset
// hides part of some tiles and nothing of another.
constexpr int64_t kHeads = 2;
constexpr int64_t kCausalOffset = 5;
const Attention::Dropout kKnownDropout{0.25, {}};  // The seeds are 1 and 2.

struct Case {
  Case(const Attention& like, int64_t tile_rows)
      : drops(like.dropout.has_value()),
        queries(tile_rows + 3),
        keys(like.keys() <= kFewKeys ? kFewKeys - 3 : tile_rows + 6),
        size(like.size()),
        scale(0.25 / std::sqrt(size)),
        mask_rows(like.mask && like.mask->strides[2] != 0 ? queries : 1),
        mask(SmallIntegers(mask_rows * keys, 5)) {
    for (double& value : mask) value = std::fabs(value);
    for (int64_t row = 0; row < kHeads * queries; ++row) {
      const int64_t query = row % queries;
      Values scores(std::min(query + kCausalOffset + 1, keys));
      for (int64_t key = 0; key < std::ssize(scores); ++key) {
        const double masked = mask[query % mask_rows * keys + key];
        scores[key] = scale * Dot(q, row, k, key);
        if (!like.mask) continue;
        scores[key] += like.mask->dtype != DType::kBool ? masked : masked != 0 ? 0 : -INFINITY;
      }
      AddRow(row, std::move(scores));
    }
  }

  double Dot(const Values& a, int64_t i, const Values& b, int64_t j) const {
    const auto row = a.begin() + i * size;
    return std::inner_product(row, row + size, b.begin() + j * size, 0.0);
  }

  void AddScaled(Values& to, int64_t i, double factor, const Values& from, int64_t j) const {
    for (int64_t c = 0; c < size; ++c) to[i * size + c] += factor * from[j * size + c];
  }

  void AddRow(int64_t row, Values weights) {
    const double largest = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    log_sums.insert(log_sums.end(), {largest * std::numbers::log2e, std::log2(total)});
    const auto factor = [&](int64_t key) {
      const uint32_t hash = Attention::Dropout::Hash(1 + row / queries, row % queries * keys + key);
      return !drops ? 1 : hash < kKnownDropout.threshold() ? 0 : kKnownDropout.kept_factor();
    };
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      AddScaled(y, row, (weights[key] /= total) * factor(key), v, key);
    }
    const double mean = Dot(dy, row, y, row);
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const double slope = weights[key] * (Dot(dy, row, v, key) * factor(key) - mean);
      dscores[row * keys + key] = slope;
      AddScaled(dq, row, scale * slope, k, key);
      AddScaled(dk, key, scale * slope, q, row);
      AddScaled(dv, key, weights[key] * factor(key), dy, row);
    }
  }

  bool drops;
  int64_t queries;
  int64_t keys;
  int64_t size;
  double scale;
  int64_t mask_rows;
  Values mask;
  Values q = SmallIntegers(kHeads * queries * size, 1);
  Values k = SmallIntegers(keys * size, 2);
  Values v = SmallIntegers(keys * size, 3);
  Values dy = SmallIntegers(kHeads * queries * size, 4);
  Values y = Values(q.size());
  Values dq = Values(q.size());
  Values dk = Values(k.size());
  Values dv = Values(k.size());
  Values dscores = Values(kHeads * queries * keys);
  Values log_sums;  // To the base 2, as cl/ops/attention.cl keeps them.
};

}  // namespace

void CheckAttention(const Attention& lowered, int64_t tile_rows, const Backend& backend,
                    const std::function<void(const Attention&)>& run) {
  const Case known(lowered, tile_rows);
  const DType dtype = lowered.q.dtype;
  // Tensor cores round the weights to halves.
  const double tolerance = SizeOf(dtype) == 2 ? 0x1p-5 : 0x1p-12;
  const Shape by_query{1, kHeads, known.queries, known.size};
  const Shape by_key{1, 1, known.keys, known.size};
  const bool is_backward = lowered.gradient.has_value();
  const KnownTensor q(backend, dtype, by_query, known.q);
  const KnownTensor k(backend, dtype, by_key, known.k);
  const KnownTensor v(backend, dtype, by_key, known.v);
  const KnownTensor y(backend, dtype, by_query, is_backward ? known.y : Values());
  const KnownTensor log_sums(backend, lowered.arithmetic(), {1, kHeads, known.queries, 2},
                             is_backward ? known.log_sums : Values());
  const KnownTensor mask(backend, lowered.mask.value_or(lowered.q).dtype,
                         {known.mask_rows, known.keys}, known.mask);
  Attention op{lowered.name,    q.view(),    k.view(),      v.view(),    y.view(),
               log_sums.view(), known.scale, kCausalOffset, std::nullopt};
  if (lowered.mask)
    op.mask = mask.view().BroadcastTo(op.name, {1, kHeads, known.queries, known.keys});
  const KnownTensor seeds(backend, DType::kI64, {1, kHeads}, {1, 2});
  if (known.drops) op.dropout = {kKnownDropout.probability, seeds.view()};
  if (!is_backward) {
    run(op);
    y.Expect("result", known.y, tolerance);
    return log_sums.Expect("sum of weights", known.log_sums, tolerance);
  }
  const KnownTensor dy(backend, dtype, by_query, known.dy);
  const KnownTensor dq(backend, dtype, by_query);
  const KnownTensor dk(backend, dtype, by_key);
  const KnownTensor dv(backend, dtype, by_key);
  op.gradient = {dy.view(), dq.view(), dk.view(), dv.view()};
  const KnownTensor dscores(backend, lowered.dscores.value_or(lowered.q).dtype,
                            {1, kHeads, known.queries, known.keys}, Values(known.dscores.size()));
  if (lowered.dscores) op.dscores = dscores.view();
  run(op);
  if (lowered.dscores) dscores.Expect("gradient of the scores", known.dscores, tolerance);
  dq.Expect("gradient of the queries", known.dq, tolerance);
  dk.Expect("gradient of the keys", known.dk, tolerance);
  dv.Expect("gradient of the values", known.dv, tolerance);
}

}  // namespace cleat::internal::opencl
