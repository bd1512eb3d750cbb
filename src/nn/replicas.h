// Keeps the copies of a model that several ranks train the same.
//
// Backends round differently, so no two ranks compute one update. The parameters, laid end to end,
// are cut into buckets, and each bucket into a range for each rank. A rank collects everyone's
// gradients for its ranges, updates those, and sends the results round. That moves as many bytes as
// an all-reduce, and divides the optimizer's work. A bucket travels as a packed copy.
#pragma once

#include <algorithm>
#include <tuple>

#include "cleat/nn/trainer.h"

namespace cleat::nn {

// What one rank has made of its part of a batch.
struct LocalResult {
  Tensor loss;  // The mean.
  int64_t samples;
  int64_t gradient_unit;  // The gradients, times this, are the sums over its samples.
};

class Replicas {
 public:
  Replicas(Optimizer& optimizer, const ParallelOptions& options);

  // Records the update. Returns the mean loss of all ranks' samples, their number, and
  // FaultWatch::is_clear for all of them.
  std::tuple<Tensor, Tensor, Tensor> Step(const LocalResult& local,
                                          std::optional<double> clip_norm);

  void Reconcile(const Layer& model);

 private:
  struct Range {
    bool empty() const { return begin >= end; }
    Range Within(Range other) const {
      return {std::max(begin, other.begin), std::min(end, other.end)};
    }

    int64_t begin;
    int64_t end;
  };

  // A slot of the optimizer's, and where it lies in its bucket.
  struct Member {
    size_t slot;
    Range range;
  };

  struct Bucket {
    std::vector<Member> members;
    int64_t count = 0;
    Range own = {};
    std::vector<int64_t> sizes = {};  // Of each rank's range.
  };

  using Chooser = std::function<Tensor(const Optimizer::Slot&)>;

  void Cut(Bucket& bucket, const std::vector<double>& shares) const;
  std::vector<Bucket> TrainedBuckets() const;
  Tensor PackGradients(const Bucket& bucket) const;
  Tensor FromEachRank(const Tensor& row) const;
  Tensor Combine(const Tensor& own, const Tensor& collected, const Tensor& weights) const;
  void Clip(const std::vector<Optimizer::Piece>& pieces, double most) const;
  // Makes the chosen tensor of each member what the ranks that own its elements have.
  void Share(const Bucket& bucket, const Chooser& choose) const;

  Optimizer& optimizer_;
  Group& group_;
  const DType gradient_dtype_;
  int64_t busiest_rank_ = 0;
  std::vector<Bucket> buckets_;  // From the last parameters, whose gradients come first.
};

}  // namespace cleat::nn
