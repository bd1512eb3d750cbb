#include "cpu/gemm/im2col.h"

#include <algorithm>
#include <cstring>

#include "cpu/gemm/kernel.h"

namespace cleat::internal::cpu {
namespace {

// Copies `bytes` for each of `count` rows. They are too few to be worth a call.
template <int64_t kUnit = kLineBytes>
void CopyRuns(std::byte* to, int64_t pitch, const std::byte* from, int64_t step, int64_t count,
              int64_t bytes) {
  if constexpr (kUnit > sizeof(float)) {
    if (bytes < kUnit) return CopyRuns<kUnit / 4>(to, pitch, from, step, count, bytes);
  }
  for (int64_t i = 0; i < count; ++i, to += pitch, from += step) {
    __builtin_prefetch(from + bytes + 2 * kLineBytes, /*rw=*/0,
                       /*locality=*/2);  // For a later strip.
    for (int64_t at = 0; at + kUnit < bytes; at += kUnit) std::memcpy(to + at, from + at, kUnit);
    std::memcpy(to + bytes - kUnit, from + bytes - kUnit, kUnit);
  }
}

// Some columns that lie side by side in the images too.
class Strip {
 public:
  Strip(const Im2col& im2col, int64_t column, int64_t end) : im2col_(im2col) {
    const int64_t channels = images_.shape[4];
    const int64_t tap = column / channels;
    tap_down_ = tap / across_.taps;
    tap_across_ = tap % across_.taps;
    channel_ = column % channels;
    columns_ = std::min(end - column, StripColumns(im2col) - column % StripColumns(im2col));
    const auto positions_of = [&](int64_t own) {
      return across_.PositionsOn(images_.shape[3], own, im2col.positions[1]);
    };
    const auto [last_from, last_count] =
        positions_of(tap_across_ + (channel_ + columns_ - 1) / channels);
    const auto [from, count] = positions_of(tap_across_);
    whole_ = {std::max(from, last_from), std::min(from + count, last_from + last_count)};
  }

  int64_t columns() const { return columns_; }

  // Of `count` rows from `top` on. `pitch` is in bytes.
  void Gather(int64_t top, int64_t count, std::byte* to, int64_t pitch, const void** starts) const {
    const auto [rows, positions] = im2col_.positions;
    int64_t image = top / positions / rows;
    int64_t row = top / positions % rows;
    for (int64_t done = 0, begin = top % positions; done < count; begin = 0) {
      const int64_t end = std::min(positions, begin + count - done);
      const int64_t place = im2col_.window[0].Place(row, tap_down_);
      const int64_t line = image * images_.strides[1] + place * images_.strides[2];
      const bool has_line = place >= 0 && place < images_.shape[2];
      const int64_t first = has_line ? std::clamp(whole_[0], begin, end) : end;
      const int64_t last = std::clamp(whole_[1], first, end);
      const int64_t skipped = begin - done;
      for (const auto& [from, until] : {std::pair{begin, first}, {last, end}}) {
        for (int64_t at = from; at < until; ++at) {
          std::byte* const own = to + (at - skipped) * pitch;
          const auto [left, right] = has_line ? ColumnsInside(at) : std::pair<int64_t, int64_t>{};
          if (starts != nullptr) starts[at - skipped] = left < right ? own : nullptr;
          if (starts == nullptr || left < right) std::memset(own, 0, columns_ * size_);
          if (left < right)
            std::memcpy(own + left * size_, Address(line, at, left), (right - left) * size_);
        }
      }
      if (starts != nullptr) {
        for (int64_t at = first; at < last; ++at) starts[at - skipped] = Address(line, at, 0);
      } else if (first < last) {
        CopyRuns(to + (first - skipped) * pitch, pitch, Address(line, first, 0),
                 across_.stride * images_.strides[3] * size_, last - first, columns_ * size_);
      }
      done += end - begin;
      if (++row == rows) row = 0, ++image;
    }
  }

 private:
  const std::byte* Address(int64_t line, int64_t position, int64_t column) const {
    return data_ +
           (line + across_.Place(position, tap_across_) * images_.strides[3] + channel_ + column) *
               size_;
  }

  std::pair<int64_t, int64_t> ColumnsInside(int64_t position) const {
    const int64_t start = across_.Place(position, tap_across_) * images_.shape[4] + channel_;
    return {std::max<int64_t>(-start, 0),
            std::min(images_.shape[3] * images_.shape[4] - start, columns_)};
  }

  const Im2col& im2col_;
  const View& images_ = im2col_.images;
  const Sliding& across_ = im2col_.window[1];
  const int64_t size_ = static_cast<int64_t>(SizeOf(images_.dtype));
  const std::byte* const data_ = images_.host();
  int64_t tap_down_;
  int64_t tap_across_;  // Of the first column, and likewise:
  int64_t channel_;
  int64_t columns_;
  std::array<int64_t, 2> whole_;  // The positions along a line at which all of it is in the image.
};

}  // namespace

int64_t StripColumns(const Im2col& im2col) {
  const int64_t channels = im2col.images.shape[4];
  const Sliding& across = im2col.window[1];
  return across.dilation == 1 && im2col.images.strides[3] == channels ? across.taps * channels
                                                                      : channels;
}

void GatherIm2col(const Im2col& im2col, std::array<int64_t, 2> first, std::array<int64_t, 2> sizes,
                  void* to, int64_t pitch, const void** starts) {
  const auto size = static_cast<int64_t>(SizeOf(im2col.images.dtype));
  auto* const room = static_cast<std::byte*>(to);
  for (int64_t i = 0; starts != nullptr && i < sizes[0]; ++i) starts[i] = room + i * pitch * size;
  for (int64_t done = 0; done < sizes[1];) {
    const Strip strip(im2col, first[1] + done, first[1] + sizes[1]);
    strip.Gather(first[0], sizes[0], room + done * size, pitch * size,
                 strip.columns() == sizes[1] ? starts : nullptr);
    done += strip.columns();
  }
}

}  // namespace cleat::internal::cpu
