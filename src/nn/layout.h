// Tensors that fill a stretch of their block in some order of their axes, as channels-last ones do.
#pragma once

#include "cleat/functions.h"

namespace cleat::nn {

// The elements of a dense tensor in memory order.
inline Tensor AsVector(const Tensor& x) {
  return Tensor::OverBlock(x.device(), x.block(), {x.count()}, x.dtype(), x.offset());
}

// Elements of a packed tensor, from `begin` on, with the shape of `like`, and its layout if it is
// dense.
inline Tensor PartLike(const Tensor& packed, int64_t begin, const Tensor& like) {
  return Tensor::OverBlock(packed.device(), packed.block(), like.shape(), packed.dtype(),
                           packed.offset() + begin,
                           like.view().IsDense() ? like.strides() : Strides());
}

inline Tensor NewLike(const Tensor& like, DType dtype) {
  return PartLike(Tensor(like.device(), like.shape(), dtype), 0, like);
}

}  // namespace cleat::nn
