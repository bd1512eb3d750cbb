// From PyTorch's tensors to cleat's views.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "cleat/ops.h"

namespace cleat::glue {

using at::IntArrayRef;
using at::ScalarType;

bool IsOnDevice(const at::Tensor& tensor);

// Nothing for a type that tensors can hold, but that cleat does not compute with.
std::optional<DType> FindDType(ScalarType type);

// These throw Unsupported for such a type, and InvalidArgument for too many axes.
DType DTypeFor(ScalarType type);
Shape ShapeFor(IntArrayRef sizes);
ops::View ViewOf(const at::Tensor& tensor);  // No view for an undefined tensor.

// PyTorch takes a tensor with no axes for one with a single element.
inline ops::View WithAnAxis(const at::Tensor& tensor) {
  return tensor.dim() == 0 ? ViewOf(tensor).WithAxis(0) : ViewOf(tensor);
}

// The same, as the matrix that the axes before `axis` and those from it on make. It may be a view
// of a copy, which `tensor` then becomes.
ops::View MatrixOf(at::Tensor& tensor, int64_t axis);

// The axes from the slowest to the fastest. In that order a dense tensor is one range of bytes.
at::DimVector OrderInMemory(const at::Tensor& tensor);

// With each axis that repeats one element cut down to that element.
at::Tensor Unexpanded(at::Tensor tensor);

ops::Scalar ScalarFor(const at::Scalar& number);

// An uninitialised tensor on the current device.
at::Tensor NewTensor(IntArrayRef sizes, ScalarType type,
                     at::MemoryFormat format = at::MemoryFormat::Contiguous);
at::Tensor NewTensor(IntArrayRef sizes, IntArrayRef strides, ScalarType type);

inline IntArrayRef SizesOf(const Shape& shape) { return {shape.begin(), shape.end()}; }

// Formulas compute halves in f32, and PyTorch keeps statistics in that type too.
inline ScalarType WideType(ScalarType type) { return type == at::kDouble ? type : at::kFloat; }

}  // namespace cleat::glue
