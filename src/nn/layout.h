// Tensors that fill a stretch of their block in some order of their axes, as channels-last ones do.
#pragma once

#include "cleat/functions.h"

namespace cleat::nn {

// From the first element to just past the last.
inline int64_t Extent(const Tensor& x) {
  int64_t extent = 1;
  for (int axis = 0; axis < x.rank(); ++axis) extent += (x.shape()[axis] - 1) * x.strides()[axis];
  return x.count() == 0 ? 0 : extent;
}

inline bool IsDense(const Tensor& x) { return Extent(x) == x.count(); }

// The elements of a dense tensor in memory order.
inline Tensor AsVector(const Tensor& x) {
  return Tensor::OverBlock(x.device(), x.block(), {x.count()}, x.dtype(), x.offset());
}

// Elements of a packed tensor, from `begin` on, with the shape of `like`, and its layout if it is
// dense.
inline Tensor PartLike(const Tensor& packed, int64_t begin, const Tensor& like) {
  return Tensor::OverBlock(packed.device(), packed.block(), like.shape(), packed.dtype(),
                           packed.offset() + begin, IsDense(like) ? like.strides() : Strides());
}

inline Tensor NewLike(const Tensor& like, DType dtype) {
  return PartLike(Tensor(like.device(), like.shape(), dtype), 0, like);
}

}  // namespace cleat::nn
