#include "cpu/gemm/tap_runs.h"

#include <algorithm>

namespace cleat::internal::cpu {
namespace {

void Append(const Run& run, std::vector<Run>& runs) {
  if (run.count <= 0) return;
  const bool continues = !runs.empty() && runs.back().in_a + runs.back().count == run.in_a &&
                         runs.back().in_panel + runs.back().count == run.in_panel;
  if (!continues) return runs.push_back(run);
  runs.back().count += run.count;
}

// Their places in the panel are still those in the images.
void FindRuns(const Im2col& im2col, int64_t tap, int64_t top, int64_t count,
              std::vector<Run>& runs) {
  const auto& [down, across] = im2col.window;
  const auto [rows, positions] = im2col.positions;
  const int64_t height = im2col.images.shape[2];
  const int64_t width = im2col.images.shape[3];
  const auto [from, inside] = across.PositionsOn(width, tap % across.taps, positions);
  runs.clear();
  for (int64_t line = top / positions; line * positions < top + count; ++line) {
    const int64_t row = down.Place(line % rows, tap / across.taps);
    if (row < 0 || row >= height) continue;
    const int64_t skipped = top - line * positions;
    const int64_t begin = std::max(from, skipped);
    const int64_t end = std::min(from + inside, skipped + count);
    const int64_t pixel =
        (line / rows * height + row) * width + across.Place(begin, tap % across.taps);
    Append({begin - skipped, pixel, end - begin}, runs);
  }
}

}  // namespace

bool TapRuns::Find(const Im2col& im2col, int64_t top, int64_t count) {
  if (im2col.window[1].stride != 1 || !im2col.images.IsPacked()) return false;
  runs_.resize(TapCount(im2col.window));
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (int64_t tap = 0; tap < std::ssize(runs_); ++tap) {
    std::vector<Run>& runs = runs_[tap];
    FindRuns(im2col, tap, top, count, runs);
    if (runs.empty()) continue;
    begin = std::min(begin, runs.front().in_panel);
    end = std::max(end, runs.back().in_panel + runs.back().count);
  }
  first_pixel_ = std::min(begin, end);
  pixels_ = end - first_pixel_;
  for (std::vector<Run>& runs : runs_) {
    for (Run& run : runs) run.in_panel -= first_pixel_;
  }
  return pixels_ <= kMostSharedPixels;
}

}  // namespace cleat::internal::cpu
