#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "cleat/stream.h"
#include "cleat/tensor.h"

namespace cleat::nn {

// Samples along the first axis of both tensors.
struct Batch {
  Tensor inputs;
  Tensor labels;
};

// Reads an IDX file (MNIST's format) of u8, i32, f32 or f64, gzipped or not, into host memory of
// `device`. Throws InvalidArgument, naming the file, if it is missing, damaged, short or too long.
Tensor ReadIdx(std::shared_ptr<Device> device, const std::filesystem::path& path);

// Deals a data set out in batches on the device of its inputs. While one batch is in use, the next
// is gathered and uploaded on a stream of the loader's own. The last batch of an epoch may be
// short.
class Loader {
 public:
  // `samples` may be in any place. Without a seed, they keep their order.
  Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed = std::nullopt);

  int64_t samples() const { return samples_.inputs.shape()[0]; }
  int64_t batches_per_epoch() const { return (samples() + batch_size_ - 1) / batch_size_; }

  // Starts again from the first batch, in an order that depends only on the seed and `epoch`.
  void StartEpoch(int64_t epoch);

  // The next batch, or nothing at the end of the epoch. Submit the work that reads it before the
  // next call, which starts to refill older batches' tensors.
  std::optional<Batch> Next();

 private:
  void Prefetch();

  Batch samples_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_seed_;
  Stream stream_;
  Tensor order_;
  int64_t position_ = 0;        // Of the first sample that has not been fetched.
  std::array<Batch, 3> slots_;  // Filled in turn: one in use, one in flight, and one to spare.
  size_t next_slot_ = 0;
  std::optional<Batch> prefetched_;
};

}  // namespace cleat::nn
