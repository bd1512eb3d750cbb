#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "cleat/functions.h"
#include "cleat/nn/data.h"
#include "require.h"

namespace cleat::nn {

std::pair<int64_t, int64_t> Share::RowsOf(int64_t batch_size) const {
  Require(begin >= 0 && begin <= end && end <= 1, "Share: must lie in [0, 1], got {} to {}", begin,
          end);
  Require(granule >= 1, "Share: the granule must be at least 1, got {}", granule);
  const int64_t granules = std::max<int64_t>(batch_size / granule, 1);
  const auto row_at = [&](double fraction) -> int64_t {
    const int64_t dealt = std::llround(fraction * static_cast<double>(granules));
    return dealt == granules ? batch_size : dealt * granule;
  };
  return {row_at(begin), row_at(end) - row_at(begin)};
}

template <typename Source>
void Loader::MakeSlots(const std::shared_ptr<Device>& device, const Source& inputs,
                       const Source& labels) {
  Require(batch_size_ >= 1, "Loader: the batch size must be at least 1, got {}", batch_size_);
  Require(inputs.shape().rank() >= 1 && labels.shape().rank() >= 1,
          "Loader: inputs and labels need an axis of samples");
  const int64_t count = inputs.shape()[0];
  Require(count == labels.shape()[0], "Loader: there are {} inputs but {} labels", count,
          labels.shape()[0]);
  batch_size_ = std::clamp<int64_t>(count, 1, batch_size_);
  stream_ = std::make_shared<Stream>(device);
  order_ = Tensor(device, {count}, DType::kI64, Place::kHost);
  const auto rows_like = [&](const Source& all) {
    Shape shape = all.shape();
    // Rounding may give it more rows of a short batch than of a full one.
    shape[0] = std::min(batch_size_, share_.RowsOf(batch_size_).second + 2 * share_.granule);
    return Tensor(device, shape, all.dtype());
  };
  for (Batch& slot : slots_) slot = {rows_like(inputs), rows_like(labels)};
  StartEpoch(0);
}

Loader::Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed, Share share)
    : samples_(std::move(samples)),
      batch_size_(batch_size),
      shuffle_seed_(shuffle_seed),
      share_(share) {
  MakeSlots(samples_.inputs.device(), samples_.inputs, samples_.labels);
}

Loader::Loader(const std::shared_ptr<Device>& device, const TensorFile& inputs,
               const TensorFile& labels, int64_t batch_size, std::optional<uint64_t> shuffle_seed,
               Share share)
    : files_{inputs, labels}, batch_size_(batch_size), shuffle_seed_(shuffle_seed), share_(share) {
  MakeSlots(device, inputs, labels);
}

void Loader::StartEpoch(int64_t epoch, int64_t first_batch) {
  Require(first_batch >= 0 && first_batch <= batches_per_epoch(),
          "Loader: an epoch has {} batches, so it cannot start from number {}", batches_per_epoch(),
          first_batch);
  reading_ = {};  // Waits for it.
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
  position_ = std::min(first_batch * batch_size_, samples());
  Prefetch();
}

void Loader::Prefetch() {
  prefetched_.reset();
  const int64_t whole = std::min(batch_size_, samples() - position_);
  if (whole == 0) return;
  const auto [skipped, count] = share_.RowsOf(whole);
  const int64_t start = position_ + skipped;
  const Batch& slot = slots_[next_slot_++ % slots_.size()];
  const Batch batch{Slice(slot.inputs, 0, 0, count), Slice(slot.labels, 0, 0, count)};
  if (files_.empty()) {
    const RowIndices rows{.gather = Slice(order_, 0, start, start + count)};
    const StreamScope scope(*stream_);
    CopyRows(batch.inputs, samples_.inputs, rows);
    CopyRows(batch.labels, samples_.labels, rows);
  } else {
    const int64_t* first = static_cast<const int64_t*>(order_.block()->data()) + start;
    reading_ = std::async(std::launch::async, [batch, files = files_, stream = stream_,
                                               rows = std::vector(first, first + count)] {
      const StreamScope scope(*stream);
      files[0].ReadRows(rows, batch.inputs);
      files[1].ReadRows(rows, batch.labels);
    });
  }
  prefetched_ = batch;
  position_ += whole;
}

std::optional<Batch> Loader::Next() {
  std::optional<Batch> batch = std::exchange(prefetched_, {});
  if (reading_.valid()) reading_.get();
  Prefetch();
  return batch;
}

}  // namespace cleat::nn
