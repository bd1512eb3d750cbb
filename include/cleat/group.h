#pragma once

#include <cstdint>
#include <vector>

#include "cleat/tensor.h"

namespace cleat {

// Ranks that train together, as a trainer sees them. cleat/dist.h has the one that MPI gives.
//
// Every rank makes the same calls in the same order. They are ordered like any other op, and can be
// recorded. `x` is a packed vector, cut into consecutive pieces: `sizes[r]` elements are rank r's.
class Group {
 public:
  Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // What each of the others has in this rank's piece, as [size() - 1, sizes[rank()]] in the order
  // of their ranks. It travels, and arrives, as `dtype`.
  virtual Tensor CollectPieces(const Tensor& x, const std::vector<int64_t>& sizes, DType dtype) = 0;

  // Makes each piece what its own rank has there.
  virtual void SharePieces(const Tensor& x, const std::vector<int64_t>& sizes) = 0;
};

}  // namespace cleat
