// Packs the panels of a B that is never stored straight from the images.
#pragma once

#include "cpu/gemm/kernel.h"
#include "ir/gemm.h"

namespace cleat::internal::cpu {

// Whether a row of a panel is one cache line, within one pixel's channels.
inline bool SuitsIm2colPanels(int64_t channels, DType dtype) {
  return TileBytes() == kLineBytes &&
         channels * static_cast<int64_t>(SizeOf(dtype)) % kLineBytes == 0;
}

// As a PanelFiller, for one batch of images that suit it.
void FillIm2colPanel(const Im2col& im2col, int64_t top, int64_t depth, int64_t left,
                     std::byte* panel);

}  // namespace cleat::internal::cpu
