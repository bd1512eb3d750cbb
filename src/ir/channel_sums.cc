#include "ir/channel_sums.h"

#include "ir/window.h"

namespace cleat::internal {

void ChannelSums::Visit(const ViewVisitor& visit) {
  visit(x, Access::kRead);
  if (gradient) {
    visit(gradient->dy, Access::kRead);
    visit(gradient->mean, Access::kRead);
  }
  if (sequel) {
    // What it reads of the results is not what they held before.
    sequel->Visit([&](View& view, Access access) {
      visit(view,
            AreIdentical(view, first) || AreIdentical(view, second) ? Access::kWrite : access);
    });
  }
  visit(first, Access::kWrite);
  visit(second, Access::kWrite);
}

void ChannelSums::Validate() const {
  Require<Unsupported>(rows() <= kMostImageElements && channels() <= kMostImageElements,
                       "{}: takes at most 2^31 - 1024 channels, and values in each, got {} and {}",
                       name, channels(), rows());
}

}  // namespace cleat::internal
