// In the gradient of a convolution's weights, B is an im2col whose rows are pixels. The columns of
// one tap are the images themselves, shifted, with zeros where the tap is in the padding. So one
// copy of the pixels can serve every tap, each of which adds only the terms that are not zeros.
#pragma once

#include <span>
#include <vector>

#include "ir/gemm.h"

namespace cleat::internal::cpu {

// Terms of a sum that are adjacent both in A and in a panel of B.
struct Run {
  int64_t in_a;
  int64_t in_panel;
  int64_t count;
};

// A panel that taps share has at most so many rows.
inline constexpr int64_t kMostSharedPixels = 1024;

class TapRuns {
 public:
  // For `count` rows of the im2col, from `top` on. Returns false if the pixels that they read are
  // not adjacent in the images, or are too many for one panel.
  bool Find(const Im2col& im2col, int64_t top, int64_t count);

  // Those of the panel, counting through all the images.
  int64_t first_pixel() const { return first_pixel_; }
  int64_t pixels() const { return pixels_; }

  std::span<const Run> Of(int64_t tap) const { return runs_[tap]; }

 private:
  std::vector<std::vector<Run>> runs_;
  int64_t first_pixel_ = 0;
  int64_t pixels_ = 0;
};

}  // namespace cleat::internal::cpu
