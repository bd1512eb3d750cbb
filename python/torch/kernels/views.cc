#include "kernels/views.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

#include "runtime/allocators.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

}  // namespace

bool IsOnDevice(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kDeviceType;
}

std::optional<DType> FindDType(ScalarType type) {
  switch (type) {
    case at::kDouble:
      return DType::kF64;
    case at::kFloat:
      return DType::kF32;
    case at::kHalf:
      return DType::kF16;
    case at::kBFloat16:
      return DType::kBF16;
    case at::kLong:
      return DType::kI64;
    case at::kInt:
      return DType::kI32;
    case at::kShort:
      return DType::kI16;
    case at::kChar:
      return DType::kI8;
    case at::kByte:
      return DType::kU8;
    case at::kBool:
      return DType::kBool;
    default:
      return std::nullopt;
  }
}

DType DTypeFor(ScalarType type) {
  const std::optional<DType> dtype = FindDType(type);
  if (!dtype) throw Unsupported(c10::str("cleat does not compute with ", type));
  return *dtype;
}

Shape ShapeFor(IntArrayRef sizes) { return Shape(std::span(sizes.data(), sizes.size())); }

ops::View ViewOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (!IsOnDevice(tensor) || tensor.is_neg()) throw Unsupported("an operand needs a copy");
  const DType dtype = DTypeFor(tensor.scalar_type());
  const auto [block, offset] = LocationOf(tensor.storage());
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  if (offset % size != 0) throw Unsupported("an operand is not aligned");
  return {block, dtype, ShapeFor(tensor.sizes()),
          tensor.numel() > 0 ? offset / size + tensor.storage_offset() : 0,
          ShapeFor(tensor.strides())};
}

ops::View MatrixOf(at::Tensor& tensor, int64_t axis) {
  const IntArrayRef sizes = tensor.sizes();
  const Shape shape{c10::multiply_integers(sizes.slice(0, axis)),
                    c10::multiply_integers(sizes.slice(axis))};
  if (const std::optional<ops::View> matrix = ViewOf(tensor).Reshaped(shape)) return *matrix;
  tensor = tensor.contiguous();
  return MatrixOf(tensor, axis);
}

at::DimVector OrderInMemory(const at::Tensor& tensor) {
  at::DimVector axes(tensor.dim());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return tensor.stride(axis); });
  return axes;
}

at::Tensor Unexpanded(at::Tensor tensor) {
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) tensor = tensor.narrow(axis, 0, 1);
  }
  return tensor;
}

ops::Scalar ScalarFor(const at::Scalar& number) {
  if (number.isComplex()) throw Unsupported("cleat does not compute with complex numbers");
  return number.isFloatingPoint() ? ops::Scalar(number.toDouble()) : ops::Scalar(number.toLong());
}

at::Tensor NewTensor(IntArrayRef sizes, ScalarType type, at::MemoryFormat format) {
  return at::detail::empty_generic(sizes, DeviceAllocator(), kDeviceKeys, type, format);
}

at::Tensor NewTensor(IntArrayRef sizes, IntArrayRef strides, ScalarType type) {
  return at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(), kDeviceKeys, type);
}

}  // namespace cleat::glue
