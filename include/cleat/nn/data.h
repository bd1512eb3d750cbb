#pragma once

#include <array>
#include <future>
#include <optional>

#include "cleat/files.h"
#include "cleat/stream.h"
#include "cleat/tensor.h"

namespace cleat::nn {

// Samples along the first axis of both tensors.
struct Batch {
  Tensor inputs;
  Tensor labels;
};

// One rank's part of every batch, as fractions of it. Where one rank's ends, the next one's begins.
struct Share {
  // Its first row in a batch of this size, and its number of rows, which may be 0.
  std::pair<int64_t, int64_t> RowsOf(int64_t batch_size) const;

  double begin = 0;
  double end = 1;
  // Rows are dealt this many at a time; those left over go with the last. 2 spares batch norm a
  // lone one.
  int64_t granule = 1;
};

// Deals a data set out in batches. While one batch is in use, the next is gathered and uploaded on
// a stream of the loader's own. The last batch of an epoch may be short. Without a seed, the
// samples keep their order. It fetches only its `share` of each batch.
class Loader {
 public:
  // `samples` may be in any place. Batches are on the device of its inputs.
  Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed = std::nullopt,
         Share share = {});

  // The same batches, read from disk by another thread. It holds 8 bytes for each sample.
  Loader(const std::shared_ptr<Device>& device, const TensorFile& inputs, const TensorFile& labels,
         int64_t batch_size, std::optional<uint64_t> shuffle_seed = std::nullopt, Share share = {});

  int64_t samples() const { return order_.count(); }
  int64_t batches_per_epoch() const { return (samples() + batch_size_ - 1) / batch_size_; }

  // Starts again, in an order that depends only on the seed and `epoch`, from this batch of it. A
  // new loader has started epoch 0.
  void StartEpoch(int64_t epoch, int64_t first_batch = 0);

  // The next batch, or nothing at the end of the epoch. Submit the work that reads it before the
  // next call, which starts to refill older batches' tensors.
  std::optional<Batch> Next();

 private:
  template <typename Source>
  void MakeSlots(const std::shared_ptr<Device>& device, const Source& inputs, const Source& labels);
  void Prefetch();

  Batch samples_;
  std::vector<TensorFile> files_;  // In their place.
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_seed_;
  Share share_;
  std::shared_ptr<Stream> stream_;
  Tensor order_;
  int64_t position_ = 0;        // Of the first sample that has not been fetched.
  std::array<Batch, 3> slots_;  // Filled in turn: one in use, one in flight, and one to spare.
  size_t next_slot_ = 0;
  std::optional<Batch> prefetched_;
  std::future<void> reading_;
};

}  // namespace cleat::nn
