#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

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

// Deals a data set out in batches. The last batch of an epoch may be short.
class Loader {
 public:
  // The tensors of `samples` are row-major and in the host's memory. Without a seed, the samples
  // keep their order.
  Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed = std::nullopt);

  int64_t samples() const { return static_cast<int64_t>(order_.size()); }
  int64_t batches_per_epoch() const { return (samples() + batch_size_ - 1) / batch_size_; }

  // Starts again from the first batch, in an order that depends only on the seed and `epoch`.
  void StartEpoch(int64_t epoch);

  // The next batch, in pinned memory, or nothing at the end of the epoch. Submit the work that
  // reads it before the next call.
  std::optional<Batch> Next();

 private:
  Batch samples_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_seed_;
  std::vector<int64_t> order_;
  int64_t position_ = 0;
  std::array<Batch, 4> slots_;  // Filled in turn, so that the host can run ahead of the uploads.
  size_t next_slot_ = 0;
};

}  // namespace cleat::nn
