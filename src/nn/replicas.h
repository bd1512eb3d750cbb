// Keeps the copies of a model that several ranks train the same.
//
// Backends round differently, so no two ranks compute one update. The optimizer's flat tensors are
// cut into buckets, and each bucket into a piece for each rank. A rank collects everyone's
// gradients for its pieces, updates those, and sends the results round. That moves as many bytes as
// an all-reduce, and divides the optimizer's work.
#pragma once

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

  // Records the update. Returns the mean loss of all ranks' samples, and their number.
  std::pair<Tensor, Tensor> Step(const LocalResult& local, std::optional<double> clip_norm);

  void Reconcile(const Layer& model);

 private:
  using Range = Optimizer::Range;

  struct Bucket {
    Range whole;
    Range own;
    std::vector<int64_t> sizes;
    std::vector<Range> trained = {};  // The parts of `own` that are not frozen.
  };

  Bucket Cut(Range whole, const std::vector<double>& shares) const;
  std::vector<Bucket> TrainedBuckets() const;
  Tensor FromEachRank(const Tensor& row) const;
  void Combine(const Bucket& bucket, const Tensor& collected, const Tensor& weights) const;
  void Clip(const std::vector<Range>& ranges, double most) const;

  Optimizer& optimizer_;
  Group& group_;
  const DType gradient_dtype_;
  int64_t busiest_rank_ = 0;
  std::vector<Bucket> buckets_;  // From the last parameters, whose gradients come first.
};

}  // namespace cleat::nn
