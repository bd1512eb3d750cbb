// The host's part in a Copy: packing, converting, gathering and scattering, a range at a time so
// that threads and chunks can share the work. Elements are counted in row-major order of the op's
// domain.
#pragma once

#include <vector>

#include "device/lane.h"
#include "ir/copy.h"

namespace cleat::internal {

class HostSide {
 public:
  // One end of a Copy, in the host's memory, as are its indices.
  HostSide(const View& view, const std::optional<View>& indices);

  // Packed elements at `bytes`, the first of which is element `first` of the domain.
  HostSide(std::byte* bytes, DType dtype, int64_t first, int64_t count);

  // Reads and checks the indices. Call before each run.
  void LoadIndices(Lane& lane);

  friend void CopyElements(const HostSide& to, const HostSide& from, int64_t first, int64_t count);

 private:
  template <typename Run>
  friend void ForEachRun(const HostSide& to, const HostSide& from, int64_t first, int64_t count,
                         const Run& run);

  // Where element `i` of the domain is in the view's row-major order; negative if nowhere.
  int64_t PositionOf(int64_t i) const;

  View view_;
  std::byte* base_;  // Stands for the start of the view's block.
  int64_t first_ = 0;
  std::optional<View> indices_;
  int64_t row_length_ = 0;     // 0 without indices.
  std::vector<int64_t> rows_;  // -1 for an index out of range.
};

// As CopyElements, on up to `threads` threads.
void CopyAllElements(const HostSide& to, const HostSide& from, int64_t count, int threads);

// A launch for a whole Copy whose views and indices are all in the host's memory. Only a plain one
// may overlap.
void CopyElement(void* to, DType dtype, const View& from);  // The first of `from`.

std::function<void(Lane&)> HostCopyLaunch(const Copy& op, int threads);

}  // namespace cleat::internal
