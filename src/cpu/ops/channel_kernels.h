// The inner loops of pooling and batch norm, which take vectors of adjacent channels.
#pragma once

#include <cstdint>
#include <span>

namespace cleat::internal::cpu {

// Joins a pixel of a Pooling's result to one of its source.
struct Link {
  int64_t at;  // Of the source's first channel.
  int64_t tap;
  int64_t divisor;  // For a mean, backward.
};

template <typename T>
struct PooledPixel {
  const T* source;
  std::span<const Link> links;
  int64_t channels;
  T* result;
  // For a maximum: where this pixel's go, or null; backward, those of the whole source.
  void* winners;
  bool has_wide_winners;  // i32, not u8.
};

template <typename T>
struct ChannelKernels {
  void (*take_max)(const PooledPixel<T>& pixel);
  void (*pass_to_winners)(const PooledPixel<T>& pixel);
  // Sums value / link.divisor, and divides that by `divisor`.
  void (*average)(const PooledPixel<T>& pixel, int64_t divisor);
  // Over packed rows, with d = x - centres and f = factors, or d if those are null: the sums of f
  // and of f * d.
  void (*sum_products)(const T* x, const T* factors, const T* centres, int64_t rows,
                       int64_t channels, T* firsts, T* seconds);
};

// For this processor. T is float or double.
template <typename T>
const ChannelKernels<T>& Channels();

}  // namespace cleat::internal::cpu
