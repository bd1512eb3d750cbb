#include "cpu/gemm/im2col_panel.h"

#include <algorithm>
#include <cstring>

namespace cleat::internal::cpu {

void FillIm2colPanel(const Im2col& im2col, int64_t top, int64_t depth, int64_t left,
                     std::byte* panel) {
  const View& images = im2col.images;
  const auto& [down, across] = im2col.window;
  const auto [rows, columns] = im2col.positions;
  const int64_t tap = left / images.shape[4];
  const int64_t tap_down = tap / across.taps;
  const int64_t tap_across = tap % across.taps;
  const auto [first_inside, inside] = across.PositionsOn(images.shape[3], tap_across, columns);
  const auto size = static_cast<int64_t>(SizeOf(images.dtype));
  const int64_t step = across.stride * images.strides[3] * size;
  const std::byte* const channel = images.host() + left % images.shape[4] * size;

  int64_t image = top / columns / rows;
  int64_t row = top / columns % rows;
  for (int64_t begin = top % columns; depth > 0; begin = 0) {
    const int64_t end = std::min(columns, begin + depth);
    const int64_t place = down.Place(row, tap_down);
    const bool is_inside = place >= 0 && place < images.shape[2];
    const int64_t first = std::clamp(first_inside, begin, end);
    const int64_t last = is_inside ? std::clamp(first_inside + inside, first, end) : first;
    int64_t offset = (image * images.strides[1] + place * images.strides[2] +
                      across.Place(begin, tap_across) * images.strides[3]) *
                     size;
    for (int64_t at = begin; at < end; ++at, offset += step, panel += kLineBytes) {
      if (at >= first && at < last) {
        std::memcpy(panel, channel + offset, kLineBytes);
      } else {
        std::memset(panel, 0, kLineBytes);
      }
    }
    depth -= end - begin;
    if (++row == rows) row = 0, ++image;
  }
}

}  // namespace cleat::internal::cpu
