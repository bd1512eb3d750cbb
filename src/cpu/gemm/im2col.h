// Reads part of an implicit im2col, which is never stored whole, from one batch of images. `first`
// and `sizes` are rows and columns, and `pitch` counts elements.
#pragma once

#include "ir/gemm.h"

namespace cleat::internal::cpu {

// How many columns at a time lie side by side in the images too: a tap's, or a row of taps'.
int64_t StripColumns(const Im2col& im2col);

// If `starts` is given, it gets where each row is. A row that lies in the images as it is wanted is
// then not copied, and one that lies wholly outside them may be null.
void GatherIm2col(const Im2col& im2col, std::array<int64_t, 2> first, std::array<int64_t, 2> sizes,
                  void* to, int64_t pitch, const void** starts = nullptr);

}  // namespace cleat::internal::cpu
