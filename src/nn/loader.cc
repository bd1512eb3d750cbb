#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "cleat/functions.h"
#include "cleat/nn/data.h"
#include "require.h"

namespace cleat::nn {

Loader::Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed)
    : samples_(std::move(samples)),
      batch_size_(batch_size),
      shuffle_seed_(shuffle_seed),
      stream_(samples_.inputs.device()) {
  Require(batch_size >= 1, "Loader: the batch size must be at least 1, got {}", batch_size);
  Require(samples_.inputs.rank() >= 1 && samples_.labels.rank() >= 1,
          "Loader: inputs and labels need an axis of samples");
  const int64_t count = samples_.inputs.shape()[0];
  Require(count == samples_.labels.shape()[0], "Loader: there are {} inputs but {} labels", count,
          samples_.labels.shape()[0]);
  batch_size_ = std::clamp<int64_t>(count, 1, batch_size);

  const std::shared_ptr<Device>& device = samples_.inputs.device();
  order_ = Tensor(device, {count}, DType::kI64, Place::kHost);
  const auto rows_like = [&](const Tensor& all) {
    Shape shape = all.shape();
    shape[0] = batch_size_;
    return Tensor(device, shape, all.dtype());
  };
  for (Batch& slot : slots_) slot = {rows_like(samples_.inputs), rows_like(samples_.labels)};
  StartEpoch(0);
}

void Loader::StartEpoch(int64_t epoch) {
  const std::span order(static_cast<int64_t*>(order_.block()->mutable_data()), samples());
  std::iota(order.begin(), order.end(), 0);
  if (shuffle_seed_) {
    // Not std::shuffle, whose result differs between standard libraries.
    std::seed_seq seeds{*shuffle_seed_, *shuffle_seed_ >> 32, static_cast<uint64_t>(epoch)};
    std::mt19937_64 generator(seeds);
    for (size_t left = order.size(); left > 1; --left) {
      std::swap(order[left - 1], order[generator() % left]);
    }
  }
  position_ = 0;
  Prefetch();
}

void Loader::Prefetch() {
  prefetched_.reset();
  const int64_t count = std::min(batch_size_, samples() - position_);
  if (count == 0) return;
  const RowIndices rows{.gather = Slice(order_, 0, position_, position_ + count)};
  const Batch& slot = slots_[next_slot_++ % slots_.size()];
  const StreamScope scope(stream_);
  prefetched_ = {CopyRows(Slice(slot.inputs, 0, 0, count), samples_.inputs, rows),
                 CopyRows(Slice(slot.labels, 0, 0, count), samples_.labels, rows)};
  position_ += count;
}

std::optional<Batch> Loader::Next() {
  std::optional<Batch> batch = std::move(prefetched_);
  Prefetch();
  return batch;
}

}  // namespace cleat::nn
