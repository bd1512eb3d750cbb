#include "replicas.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "clipping.h"
#include "require.h"

namespace cleat::nn {
namespace {

// In elements. Smaller buckets would start sooner, but messages have a cost of their own.
constexpr int64_t kLeastBucket = 1 << 20;
constexpr int64_t kLeastPiece = 1 << 16;
constexpr int64_t kAlignment = 64;

Tensor PartOf(const Tensor& flat, const auto& range) {
  return Slice(flat, 0, range.begin, range.end);
}

}  // namespace

Replicas::Replicas(Optimizer& optimizer, const ParallelOptions& options)
    : optimizer_(optimizer),
      group_(*options.group),
      gradient_dtype_(options.gradient_dtype.value_or(optimizer.whole_.gradients.dtype())) {
  const std::vector shares =
      options.shares.empty() ? std::vector(group_.size(), 1.0) : options.shares;
  Require(std::ssize(shares) == group_.size() &&
              std::ranges::all_of(shares,
                                  [](double share) { return share > 0 && std::isfinite(share); }),
          "Trainer: needs a positive share for each of {} ranks", group_.size());
  Require(IsFloating(gradient_dtype_), "Trainer: gradients cannot travel as {}",
          ToString(gradient_dtype_));
  busiest_rank_ = std::ranges::max_element(shares) - shares.begin();
  const int64_t least = std::max(kLeastBucket, group_.size() * kLeastPiece);
  int64_t end = optimizer.slots_.back().end;
  for (auto slot = optimizer.slots_.rbegin(); end > 0; ++slot) {
    if (end - slot->begin < least && slot->begin > 0) continue;
    buckets_.push_back(Cut({slot->begin, end}, shares));
    end = slot->begin;
  }
}

Replicas::Bucket Replicas::Cut(Range whole, const std::vector<double>& shares) const {
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  const int64_t units = (whole.end - whole.begin) / kAlignment;
  Bucket bucket{whole, {}, {}};
  double so_far = 0;
  int64_t begin = whole.begin;
  for (const double share : shares) {
    so_far += share;
    const int64_t end =
        whole.begin + std::llround(so_far / total * static_cast<double>(units)) * kAlignment;
    if (std::ssize(bucket.sizes) == group_.rank()) bucket.own = {begin, end};
    bucket.sizes.push_back(end - std::exchange(begin, end));
  }
  return bucket;
}

// Whether a parameter was reached by this rank's samples must not matter, since the others cannot
// know.
std::vector<Replicas::Bucket> Replicas::TrainedBuckets() const {
  for (const Optimizer::Slot& slot : optimizer_.slots_) {
    const Tensor& leaf = slot.leaf;
    if (leaf.requires_grad() && !leaf.grad().defined())
      leaf.SetGrad(Zeros(leaf.device(), leaf.shape()));
  }
  const std::vector<Tensor> runs = optimizer_.Gradients();
  std::vector<Bucket> trained;
  for (Bucket bucket : buckets_) {
    bool has_any = false;
    for (const Tensor& run : runs) {
      const Range range{run.offset(), run.offset() + run.count()};
      has_any |= !range.Within(bucket.whole).empty();
      if (const Range own = range.Within(bucket.own); !own.empty()) bucket.trained.push_back(own);
    }
    if (has_any) trained.push_back(bucket);
  }
  return trained;
}

Tensor Replicas::FromEachRank(const Tensor& row) const {
  Tensor all(row.device(), {group_.size(), row.count()}, row.dtype());
  Copy(Reshape(Slice(all, 0, group_.rank(), group_.rank() + 1), row.shape()), row);
  group_.SharePieces(Reshape(all, {-1}), std::vector(group_.size(), row.count()));
  return all;
}

// `weights` is a column, with a row for each rank.
void Replicas::Combine(const Bucket& bucket, const Tensor& collected, const Tensor& weights) const {
  const int rank = group_.rank();
  const Tensor own_weight = Reshape(Slice(weights, 0, rank, rank + 1), {});
  const Tensor other_weights =
      Concatenate({Slice(weights, 0, 0, rank), Slice(weights, 0, rank + 1, group_.size())}, 0);
  for (const Range& range : bucket.trained) {
    const Tensor rows =
        Slice(collected, 1, range.begin - bucket.own.begin, range.end - bucket.own.begin);
    const Tensor own = PartOf(optimizer_.whole_.gradients, range);
    // One row needs no sum, and then all of this is fused with the update.
    const Tensor others =
        group_.size() == 2 ? Cast(Reshape(rows, {-1}), weights.dtype()) * Reshape(other_weights, {})
                           : Sum(Cast(rows, weights.dtype()) * other_weights, 0);
    Copy(own, Cast(own, weights.dtype()) * own_weight + others);
  }
}

void Replicas::Clip(const std::vector<Range>& ranges, double most) const {
  const Tensor& gradients = optimizer_.whole_.gradients;
  Tensor squares = Zeros(gradients.device(), {}, optimizer_.learning_rate().dtype());
  for (const Range& range : ranges) squares = squares + L2Penalty(PartOf(gradients, range));
  const Tensor factor = ClipFactor(Sqrt(Sum(FromEachRank(squares))), most);
  for (const Range& range : ranges)
    Multiply(PartOf(gradients, range), factor, PartOf(gradients, range));
}

std::pair<Tensor, Tensor> Replicas::Step(const LocalResult& local,
                                         std::optional<double> clip_norm) {
  const NoGradScope no_grad;
  const std::vector<Bucket> buckets = TrainedBuckets();
  // These come first, so that nothing keeps the recording from moving them into the backward pass.
  std::vector<Tensor> collected;
  collected.reserve(buckets.size());
  for (const Bucket& bucket : buckets) {
    collected.push_back(group_.CollectPieces(PartOf(optimizer_.whole_.gradients, bucket.whole),
                                             bucket.sizes, gradient_dtype_));
  }

  const DType wide = optimizer_.learning_rate().dtype();
  const auto number = [&](int64_t value) {
    return Fill(Tensor(local.loss.device(), {1}, wide), value);
  };
  const Tensor table = FromEachRank(Concatenate({number(local.samples), number(local.gradient_unit),
                                                 Cast(local.loss, wide) * number(local.samples)},
                                                0));
  const Tensor samples = Sum(Slice(table, 1, 0, 1));
  const Tensor weights = Slice(table, 1, 1, 2) / samples;

  std::vector<Range> ranges;
  for (size_t i = 0; i < buckets.size(); ++i) {
    Combine(buckets[i], collected[i], weights);
    ranges.insert(ranges.end(), buckets[i].trained.begin(), buckets[i].trained.end());
  }
  if (clip_norm) Clip(ranges, *clip_norm);
  optimizer_.UpdateParts(optimizer_.NoteGradients(), ranges);
  // Layers compute with the working copies, if there are any, and those are smaller.
  const Tensor& used =
      optimizer_.working_copies_.defined() ? optimizer_.working_copies_ : optimizer_.whole_.values;
  for (const Bucket& bucket : buckets) group_.SharePieces(PartOf(used, bucket.whole), bucket.sizes);
  return {Sum(Slice(table, 1, 2, 3)) / samples, samples};
}

void Replicas::Reconcile(const Layer& model) {
  const NoGradScope no_grad;
  std::vector<Tensor> flats = optimizer_.whole_.moments;
  flats.push_back(optimizer_.whole_.values);
  for (const Tensor& flat : flats) {
    for (const Bucket& bucket : buckets_)
      group_.SharePieces(PartOf(flat, bucket.whole), bucket.sizes);
  }
  if (optimizer_.working_copies_.defined())
    Copy(optimizer_.working_copies_, optimizer_.whole_.values);
  for (const auto& [name, tensor] : model.State()) {
    if (tensor.block() == optimizer_.whole_.values.block()) continue;
    const Tensor packed = Copy(Tensor(tensor.device(), tensor.shape(), tensor.dtype()), tensor);
    std::vector<int64_t> sizes(group_.size());
    sizes[busiest_rank_] = tensor.count();
    group_.SharePieces(Reshape(packed, {tensor.count()}), sizes);
    Copy(tensor.Detach(), packed);
  }
}

}  // namespace cleat::nn
