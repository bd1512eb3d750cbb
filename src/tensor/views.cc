#include <algorithm>
#include <utility>

#include "tensor/autograd.h"

namespace cleat {

using internal::Aliasing;
using internal::Differentiable;
using internal::Gradients;
using internal::NormalizeAxis;

namespace {

Shape ResolveUnknownSize(const Shape& from, const Shape& wanted) {
  Shape shape = wanted;
  const auto unknown = static_cast<int>(std::find(shape.begin(), shape.end(), -1) - shape.begin());
  if (unknown < shape.rank()) shape[unknown] = 1;
  const bool is_valid =
      std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size >= 0; }) &&
      (unknown == shape.rank() || shape.count() > 0);
  if (is_valid && unknown < shape.rank()) shape[unknown] = from.count() / shape.count();
  internal::Require(is_valid && shape.count() == from.count(), "Reshape: cannot make {} from {}",
                    wanted, from);
  return shape;
}

}  // namespace

Tensor Reshape(const Tensor& x, const Shape& shape) {
  internal::RequireDefined("Reshape", x);
  const Shape resolved = ResolveUnknownSize(x.shape(), shape);
  const std::optional<ops::View> view = x.view().Reshaped(resolved);
  Tensor y = view ? Aliasing(x, *view) : Tensor(x.device(), resolved, x.dtype());
  if (!view) Copy(Aliasing(y, *y.view().Reshaped(x.shape())), x.Detach());
  return Differentiable("Reshape", y, {&x}, [&] {
    return [original = x.shape()](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, Reshape(dy, original));
    };
  });
}

Tensor Transpose(const Tensor& x, int axis_a, int axis_b) {
  internal::RequireDefined("Transpose", x);
  return Differentiable("Transpose", Aliasing(x, x.view().Transposed(axis_a, axis_b)), {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, Transpose(dy, axis_a, axis_b));
    };
  });
}

Tensor Permute(const Tensor& x, const Shape& axes) {
  internal::RequireDefined("Permute", x);
  return Differentiable("Permute", Aliasing(x, x.view().Permuted(axes)), {&x}, [&] {
    Shape inverse = axes;
    for (int i = 0; i < axes.rank(); ++i) inverse[NormalizeAxis("Permute", axes[i], x.rank())] = i;
    return [=](const Tensor& dy, Gradients& gradients) { gradients.Add(0, Permute(dy, inverse)); };
  });
}

Tensor Expand(const Tensor& x, const Shape& shape) {
  internal::RequireDefined("Expand", x);
  Shape target = shape;
  const int added = shape.rank() - x.rank();
  for (int axis = std::max(added, 0); axis < shape.rank(); ++axis) {
    if (shape[axis] == -1) target[axis] = x.shape()[axis - added];
  }
  return Differentiable("Expand", Aliasing(x, x.view().BroadcastTo(target, "Expand")), {&x}, [] {
    return [](const Tensor& dy, Gradients& gradients) { gradients.Add(0, dy); };
  });
}

Tensor Slice(const Tensor& x, int axis, int64_t begin, int64_t end, int64_t step) {
  internal::RequireDefined("Slice", x);
  axis = NormalizeAxis("Slice", axis, x.rank());
  const int64_t size = x.shape()[axis];
  begin = std::clamp<int64_t>(begin < 0 ? begin + size : begin, 0, size);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, begin, size);
  const ops::View view = x.view().Sliced(axis, begin, end, step);
  return Differentiable("Slice", Aliasing(x, view), {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) {
      const Tensor part = Slice(gradients.Accumulator(0), axis, begin, end, step);
      Add(part, dy, part);
    };
  });
}

}  // namespace cleat
