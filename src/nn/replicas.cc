#include "replicas.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "clipping.h"
#include "layout.h"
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
      gradient_dtype_(options.gradient_dtype.value_or(optimizer.slots_[0].values.dtype())) {
  const std::vector shares =
      options.shares.empty() ? std::vector(group_.size(), 1.0) : options.shares;
  Require(std::ssize(shares) == group_.size() &&
              std::ranges::all_of(shares,
                                  [](double share) { return share > 0 && std::isfinite(share); }),
          "Trainer: needs a positive share for each of {} ranks", group_.size());
  Require(IsFloating(gradient_dtype_), "Trainer: gradients cannot travel as {}",
          ToString(gradient_dtype_));
  busiest_rank_ = std::ranges::max_element(shares) - shares.begin();
  optimizer.RequireApart("different ranks would update them");

  const int64_t least = std::max(kLeastBucket, group_.size() * kLeastPiece);
  for (size_t slot = optimizer.slots_.size(); slot-- > 0;) {
    const Tensor& values = optimizer.slots_[slot].values;
    Require(values.view().IsDense(), "Trainer: with several ranks, parameter {} must have no gaps",
            optimizer.slots_[slot].name);
    if (buckets_.empty() || buckets_.back().count >= least) buckets_.emplace_back();
    Bucket& bucket = buckets_.back();
    bucket.members.push_back({slot, {bucket.count, bucket.count + values.count()}});
    bucket.count += values.count();
  }
  for (Bucket& bucket : buckets_) Cut(bucket, shares);
}

void Replicas::Cut(Bucket& bucket, const std::vector<double>& shares) const {
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  const int64_t units = (bucket.count + kAlignment - 1) / kAlignment;
  double so_far = 0;
  int64_t begin = 0;
  for (const double share : shares) {
    so_far += share;
    const int64_t end = std::min<int64_t>(
        std::llround(so_far / total * static_cast<double>(units)) * kAlignment, bucket.count);
    if (std::ssize(bucket.sizes) == group_.rank()) bucket.own = {begin, end};
    bucket.sizes.push_back(end - std::exchange(begin, end));
  }
}

// The buckets, with only the members that are not frozen. Whether a parameter was reached by this
// rank's samples must not matter, since the others cannot know.
std::vector<Replicas::Bucket> Replicas::TrainedBuckets() const {
  for (const Optimizer::Slot& slot : optimizer_.slots_) {
    const Tensor& leaf = slot.leaf;
    if (leaf.requires_grad() && !leaf.grad().defined())
      leaf.SetGrad(Zeros(leaf.device(), leaf.shape()));
  }
  std::vector<Bucket> trained;
  for (Bucket bucket : buckets_) {
    std::erase_if(bucket.members, [&](const Member& member) {
      return !optimizer_.slots_[member.slot].leaf.grad().defined();
    });
    if (!bucket.members.empty()) trained.push_back(std::move(bucket));
  }
  return trained;
}

// What lies where a member is frozen travels too, but is never used.
Tensor Replicas::PackGradients(const Bucket& bucket) const {
  const Tensor& first = optimizer_.slots_[0].values;
  Tensor packed(first.device(), {bucket.count}, first.dtype());
  for (const auto& [number, range] : bucket.members) {
    const Optimizer::Slot& slot = optimizer_.slots_[number];
    const Tensor gradient = slot.leaf.grad();
    gradient.strides() == slot.values.strides()
        ? Copy(PartOf(packed, range), AsVector(gradient))
        : Copy(PartLike(packed, range.begin, slot.values), gradient);
  }
  return packed;
}

Tensor Replicas::FromEachRank(const Tensor& row) const {
  Tensor all(row.device(), {group_.size(), row.count()}, row.dtype());
  Copy(Reshape(Slice(all, 0, group_.rank(), group_.rank() + 1), row.shape()), row);
  group_.SharePieces(Reshape(all, {-1}), std::vector(group_.size(), row.count()));
  return all;
}

// `weights` is a column, with a row for each rank.
Tensor Replicas::Combine(const Tensor& own, const Tensor& collected, const Tensor& weights) const {
  const int rank = group_.rank();
  const Tensor own_weight = Reshape(Slice(weights, 0, rank, rank + 1), {});
  const Tensor other_weights =
      Concatenate({Slice(weights, 0, 0, rank), Slice(weights, 0, rank + 1, group_.size())}, 0);
  const Tensor rows = Cast(collected, weights.dtype());
  // One row needs no sum, which saves a pass.
  const Tensor others = group_.size() == 2 ? Reshape(rows, {-1}) * Reshape(other_weights, {})
                                           : Sum(rows * other_weights, 0);
  return Copy(own, Cast(own, weights.dtype()) * own_weight + others);
}

void Replicas::Clip(const std::vector<Optimizer::Piece>& pieces, double most) const {
  const Tensor& rate = optimizer_.learning_rate();
  std::vector<Tensor> gradients;
  gradients.reserve(pieces.size());
  for (const Optimizer::Piece& piece : pieces) gradients.push_back(piece.gradients);
  const Tensor squares = gradients.empty() ? Zeros(rate.device(), {}, rate.dtype())
                                           : Cast(SumOfSquares(gradients), rate.dtype());
  const Tensor factor = ClipFactor(Sqrt(Sum(FromEachRank(squares))), most);
  for (const Tensor& gradient : gradients) Multiply(gradient, factor, gradient);
}

void Replicas::Share(const Bucket& bucket, const Chooser& choose) const {
  const Tensor like = choose(optimizer_.slots_[0]);
  const Tensor packed(like.device(), {bucket.count}, like.dtype());
  const auto copy = [&](Range wanted, bool packs) {
    for (const auto& [slot, whole] : bucket.members) {
      const Range range = whole.Within(wanted);
      if (range.empty()) continue;
      const Tensor home = Slice(AsVector(choose(optimizer_.slots_[slot])), 0,
                                range.begin - whole.begin, range.end - whole.begin);
      packs ? Copy(PartOf(packed, range), home) : Copy(home, PartOf(packed, range));
    }
  };
  copy(bucket.own, /*packs=*/true);
  group_.SharePieces(packed, bucket.sizes);
  copy({0, bucket.own.begin}, /*packs=*/false);
  copy({bucket.own.end, bucket.count}, /*packs=*/false);
}

std::tuple<Tensor, Tensor, Tensor> Replicas::Step(const LocalResult& local,
                                                  std::optional<double> clip_norm) {
  const NoGradScope no_grad;
  const std::vector<Bucket> buckets = TrainedBuckets();
  // These come first, so that nothing keeps the recording from moving them into the backward pass.
  std::vector<std::pair<Tensor, Tensor>> gradients;  // This rank's, and the others'.
  for (const Bucket& bucket : buckets) {
    const Tensor packed = PackGradients(bucket);
    gradients.emplace_back(PartOf(packed, bucket.own),
                           group_.CollectPieces(packed, bucket.sizes, gradient_dtype_));
  }

  const DType wide = optimizer_.learning_rate().dtype();
  const auto number = [&](int64_t value) {
    return Fill(Tensor(local.loss.device(), {1}, wide), value);
  };
  optimizer_.faults_->Check();
  const Tensor& is_clear_here = optimizer_.faults_->is_clear();
  const Tensor table = FromEachRank(Concatenate(
      {number(local.samples), number(local.gradient_unit),
       Cast(local.loss, wide) * number(local.samples), Cast(Slice(is_clear_here, 0, 0, 1), wide)},
      0));
  const Tensor samples = Sum(Slice(table, 1, 0, 1));
  const Tensor weights = Slice(table, 1, 1, 2) / samples;
  const Tensor is_clear = Expand(All(Slice(table, 1, 3, 4)), is_clear_here.shape());

  std::vector<Optimizer::Piece> pieces;
  for (size_t i = 0; i < buckets.size(); ++i) {
    const Range own = buckets[i].own;
    if (own.empty()) continue;
    const Tensor combined = Combine(gradients[i].first, gradients[i].second, weights);
    for (const auto& [slot, whole] : buckets[i].members) {
      const Range range = whole.Within(own);
      if (range.empty()) continue;
      pieces.push_back({slot, Slice(combined, 0, range.begin - own.begin, range.end - own.begin),
                        range.begin - whole.begin});
    }
  }
  if (clip_norm) Clip(pieces, *clip_norm);
  optimizer_.Apply(optimizer_.WholePieces(), pieces, is_clear);
  // Layers compute with the working copies, if there are any, and those are smaller.
  for (const Bucket& bucket : buckets) Share(bucket, &Optimizer::Slot::leaf);
  return {Sum(Slice(table, 1, 2, 3)) / samples, samples, is_clear};
}

void Replicas::Reconcile(const Layer& model) {
  const NoGradScope no_grad;
  for (const Bucket& bucket : buckets_) {
    Share(bucket, &Optimizer::Slot::values);
    for (size_t i = 0; i < optimizer_.moment_names_.size(); ++i) {
      Share(bucket, [i](const Optimizer::Slot& slot) { return slot.moments[i]; });
    }
  }
  std::set<std::pair<const Block*, int64_t>> whole;
  for (const Optimizer::Slot& slot : optimizer_.slots_) {
    if (slot.leaf.dtype() != slot.values.dtype()) Copy(slot.leaf, slot.values);
    whole.emplace(slot.values.block(), slot.values.offset());
  }
  for (const auto& [name, tensor] : model.State()) {
    if (whole.contains({tensor.block(), tensor.offset()})) continue;
    const Tensor packed = Copy(Tensor(tensor.device(), tensor.shape(), tensor.dtype()), tensor);
    std::vector<int64_t> sizes(group_.size());
    sizes[busiest_rank_] = tensor.count();
    group_.SharePieces(Reshape(packed, {tensor.count()}), sizes);
    Copy(tensor.Detach(), packed);
  }
}

}  // namespace cleat::nn
