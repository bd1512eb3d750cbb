#include "device/fusion/touch.h"

#include "device/engine.h"

namespace cleat::internal {

Touch TouchOf(const View& view, Access access) {
  const auto [begin, end] = view.ByteRange();
  return {view.block, begin, end, access};
}

std::vector<Touch> TouchesOf(const Step& step) {
  std::vector<Touch> touches = step.touches;
  if (step.op) {
    VisitViews(*step.op,
               [&](const View& view, Access access) { touches.push_back(TouchOf(view, access)); });
  } else if (touches.empty()) {
    step.work.footprint.ForEach([&](BlockImpl& block, Access access) {
      touches.push_back({&block, 0, INT64_MAX, access});
    });
  }
  return touches;
}

bool Meet(const std::vector<Touch>& first, const std::vector<Touch>& second, bool only_conflicts) {
  for (const Touch& a : first) {
    for (const Touch& b : second) {
      if (a.block != b.block || a.begin >= b.end || b.begin >= a.end) continue;
      if (a.access == Access::kWrite || b.access == Access::kWrite) return true;
      if (!only_conflicts && a.end - a.begin > static_cast<int64_t>(sizeof(double))) return true;
    }
  }
  return false;
}

}  // namespace cleat::internal
