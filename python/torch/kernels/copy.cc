// Copies to, from and on the device, of any of PyTorch's types and any number of axes.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>

#include "kernels/fallback.h"
#include "kernels/kernel.h"
#include "runtime/allocators.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

// The elements as integers, which move bit for bit: one each, or several along one more axis.
ops::View BitsOf(const at::Tensor& tensor) {
  const auto [block, offset] = LocationOf(tensor.storage());
  const int64_t size = tensor.element_size();
  const DType word = (size | offset) % 8 == 0   ? DType::kI64
                     : (size | offset) % 4 == 0 ? DType::kI32
                                                : DType::kU8;
  const auto word_size = static_cast<int64_t>(SizeOf(word));
  const int64_t words = size / word_size;
  Shape shape = ShapeFor(tensor.sizes());
  Strides strides;
  for (const int64_t stride : tensor.strides()) strides.push_back(stride * words);
  shape.push_back(words);
  strides.push_back(1);
  return {block, word, shape, offset / word_size + tensor.storage_offset() * words, strides};
}

ops::View ElementsOf(const at::Tensor& tensor) {
  const bool is_aligned = LocationOf(tensor.storage()).offset % tensor.element_size() == 0;
  return is_aligned && FindDType(tensor.scalar_type()) ? ViewOf(tensor) : BitsOf(tensor);
}

// The axes from the slowest to the fastest. In that order a dense tensor is one range of bytes.
at::DimVector OrderInMemory(const at::Tensor& tensor) {
  at::DimVector axes(tensor.dim());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return tensor.stride(axis); });
  return axes;
}

bool IsLazy(const at::Tensor& tensor) { return tensor.is_conj() || tensor.is_neg(); }

// The same memory, without a lazy conjugation or negation.
at::Tensor Stored(const at::Tensor& tensor) {
  const at::Tensor plain = tensor.is_conj() ? tensor.conj() : tensor;
  return plain.is_neg() ? plain._neg_view() : plain;
}

// A packed tensor on the host whose memory holds what that of `model` would.
at::Tensor HostTensorLike(const at::Tensor& model) {
  at::Tensor host = at::empty(model.sizes(), model.options().device(at::kCPU));
  host._set_conj(model.is_conj());
  host._set_neg(model.is_neg());
  return host;
}

bool CanMoveDirectly(const at::Tensor& host, const at::Tensor& device) {
  return host.is_contiguous() && host.dtype() == device.dtype() && !IsLazy(host) && !IsLazy(device);
}

void UploadTensor(const at::Tensor& destination, const at::Tensor& source) {
  const at::DimVector order = OrderInMemory(destination);
  const at::Tensor to = destination.permute(order);
  at::Tensor from = source.permute(order);
  if (!CanMoveDirectly(from, to)) from = HostTensorLike(to).copy_(from);
  const OnDevice on(to.device().index());
  const ops::View view = ElementsOf(Stored(to));
  ops::Upload({on.device(), "aten::copy_"}, view, from.const_data_ptr(), view.dtype());
}

void DownloadTensor(const at::Tensor& destination, const at::Tensor& source) {
  const at::DimVector order = OrderInMemory(source);
  const at::Tensor to = destination.permute(order);
  const at::Tensor from = source.permute(order);
  const at::Tensor host = CanMoveDirectly(to, from) ? to : HostTensorLike(from);
  const OnDevice on(from.device().index());
  const ops::View view = ElementsOf(Stored(from));
  ops::Download({on.device(), "aten::copy_"}, host.mutable_data_ptr(), view.dtype(), view);
  if (!host.is_same(to)) to.copy_(host);
}

void CopyOnDevice(const at::Tensor& destination, const at::Tensor& source) {
  const OnDevice on(destination.device().index());
  const bool is_alike =
      destination.is_conj() == source.is_conj() && destination.is_neg() == source.is_neg();
  const bool converts = destination.dtype() != source.dtype();
  if (!is_alike ||
      (converts && !(FindDType(destination.scalar_type()) && FindDType(source.scalar_type())))) {
    NoteFallback("aten::copy_", "cleat does not convert between these types");
    const at::Tensor host = HostTensorLike(source);
    DownloadTensor(host, source);
    return UploadTensor(destination, host);
  }
  ops::Copy({on.device(), "aten::copy_"}, ElementsOf(Stored(destination)),
            ElementsOf(Stored(source)));
}

// For tensors of one shape.
void CopyElements(const at::Tensor& destination, const at::Tensor& source) {
  if (destination.dim() >= Shape::kMaxRank) {  // BitsOf needs one to spare.
    const IntArrayRef sizes = source.sizes();
    const int64_t shortest = std::ranges::min_element(sizes) - sizes.begin();
    for (int64_t i = 0; i < source.size(shortest); ++i) {
      CopyElements(destination.select(shortest, i), source.select(shortest, i));
    }
  } else if (!IsOnDevice(destination)) {
    DownloadTensor(destination, source);
  } else if (!IsOnDevice(source)) {
    UploadTensor(destination, source.cpu());
  } else {
    CopyOnDevice(destination, source);
  }
}

at::Tensor CopyFrom(const at::Tensor& source, const at::Tensor& destination,
                    bool /*non_blocking*/) {
  at::assert_no_internal_overlap(destination);
  const at::Tensor repeated =
      source.sizes() == destination.sizes() ? source : source.expand(destination.sizes());
  if (destination.numel() > 0) Translating([&] { CopyElements(destination, repeated); });
  return destination;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", CopyFrom);
  library.impl("_local_scalar_dense", [](const at::Tensor& self) { return self.cpu().item(); });
}

// These keys would first make a copy, and so never end.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

}  // namespace
}  // namespace cleat::glue
