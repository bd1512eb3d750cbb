#include "ir/window.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace cleat::internal {

std::pair<int64_t, int64_t> Sliding::PositionsOn(int64_t size, int64_t tap,
                                                 int64_t positions) const {
  const auto before = [&](int64_t place) {
    return std::min(CeilDiv(std::max<int64_t>(place - Place(0, tap), 0), stride), positions);
  };
  return {before(0), before(size) - before(0)};
}

void RequireImageFits(std::string_view op, const View& image) {
  Require<Unsupported>(std::max(image.count(), image.Extent()) <= kMostImageElements &&
                           std::max(image.shape[1], image.shape[2]) <= kLongestImageSide,
                       "{}: a batch of images may span at most 2^31 - 1024 elements, and a side "
                       "2^24, got {}",
                       op, image.Permuted({0, 3, 1, 2}));
}

View Stepped(const View& view, int axis, int64_t first, int64_t count, int64_t step) {
  View result = view.Sliced(axis, first, first + count);
  if (count > 1) result.strides[axis] *= step;
  return result;
}

}  // namespace cleat::internal
