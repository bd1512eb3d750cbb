#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "cleat/functions.h"
#include "cleat/nn/data.h"
#include "require.h"

namespace cleat::nn {
namespace {

bool IsRowMajor(const Tensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; expected *= tensor.shape()[axis--]) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != expected) return tensor.count() == 0;
  }
  return true;
}

Tensor PinnedRows(const Tensor& like, int64_t rows) {
  Shape shape = like.shape();
  shape[0] = rows;
  return {like.device(), shape, like.dtype(), Place::kPinned};
}

Tensor GatherRows(const Tensor& slot, const Tensor& source, std::span<const int64_t> rows) {
  const size_t element = SizeOf(source.dtype());
  const size_t row_bytes = source.count() / source.shape()[0] * element;
  const auto* from =
      static_cast<const std::byte*>(source.block()->data()) + source.offset() * element;
  auto* to = static_cast<std::byte*>(slot.block()->mutable_data());
  for (const int64_t row : rows) to = std::copy_n(from + row * row_bytes, row_bytes, to);
  return Slice(slot, 0, 0, std::ssize(rows));
}

}  // namespace

Loader::Loader(Batch samples, int64_t batch_size, std::optional<uint64_t> shuffle_seed)
    : samples_(std::move(samples)), batch_size_(batch_size), shuffle_seed_(shuffle_seed) {
  Require(batch_size >= 1, "Loader: the batch size must be at least 1, got {}", batch_size);
  for (const Tensor* tensor : {&samples_.inputs, &samples_.labels}) {
    Require(
        tensor->rank() >= 1 && tensor->block()->place() != Place::kDevice && IsRowMajor(*tensor),
        "Loader: samples must be row-major, in the host's memory, with at least one axis");
  }
  const int64_t count = samples_.inputs.shape()[0];
  Require(count == samples_.labels.shape()[0], "Loader: there are {} inputs but {} labels", count,
          samples_.labels.shape()[0]);
  batch_size_ = std::clamp<int64_t>(count, 1, batch_size);
  order_.resize(count);
  for (Batch& slot : slots_) {
    slot = {PinnedRows(samples_.inputs, batch_size_), PinnedRows(samples_.labels, batch_size_)};
  }
  StartEpoch(0);
}

void Loader::StartEpoch(int64_t epoch) {
  position_ = 0;
  std::iota(order_.begin(), order_.end(), 0);
  if (!shuffle_seed_) return;
  // Not std::shuffle, whose result differs between standard libraries.
  std::seed_seq seeds{*shuffle_seed_, *shuffle_seed_ >> 32, static_cast<uint64_t>(epoch)};
  std::mt19937_64 generator(seeds);
  for (size_t left = order_.size(); left > 1; --left) {
    std::swap(order_[left - 1], order_[generator() % left]);
  }
}

std::optional<Batch> Loader::Next() {
  if (position_ == samples()) return std::nullopt;
  const auto rows =
      std::span(order_).subspan(position_, std::min(batch_size_, samples() - position_));
  const Batch& slot = slots_[next_slot_++ % slots_.size()];
  Batch batch{GatherRows(slot.inputs, samples_.inputs, rows),
              GatherRows(slot.labels, samples_.labels, rows)};
  position_ += std::ssize(rows);
  return batch;
}

}  // namespace cleat::nn
