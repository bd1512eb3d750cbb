// Copies to, from and on the device, of any of PyTorch's types and any number of axes.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>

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

// The elements of `host` as a view like `like`, if the device can reach them by itself.
std::optional<ops::View> PinnedView(const at::Tensor& host, const ops::View& like) {
  const std::optional<Location> pinned = PinnedLocationOf(host.const_data_ptr());
  const auto size = static_cast<int64_t>(SizeOf(like.dtype()));
  if (!pinned || pinned->offset % size != 0) return std::nullopt;
  return ops::View(pinned->block, like.dtype(), like.shape(), pinned->offset / size);
}

// Before the host reads or writes it: a copy that did not wait may still be under way.
void AwaitIfPinned(const at::Tensor& host) {
  if (const auto pinned = PinnedLocationOf(host.const_data_ptr())) pinned->block->shared_data();
}

void UploadTensor(const at::Tensor& destination, const at::Tensor& source, bool waits = true) {
  const at::DimVector order = OrderInMemory(destination);
  const at::Tensor to = destination.permute(order);
  at::Tensor from = source.permute(order);
  if (!CanMoveDirectly(from, to)) {
    AwaitIfPinned(from);
    from = HostTensorLike(to).copy_(from);
  }
  const OnDevice on(to.device().index());
  const ops::Target target(on.device(), "aten::copy_");
  const ops::View view = ElementsOf(Stored(to));
  const std::optional<ops::View> pinned = PinnedView(from, view);
  if (!pinned) return ops::Upload(target, view, from.const_data_ptr(), view.dtype());
  ops::Copy(target, view, *pinned);
  if (waits) AwaitIfPinned(from);
}

void DownloadTensor(const at::Tensor& destination, const at::Tensor& source, bool waits = true) {
  const at::DimVector order = OrderInMemory(source);
  const at::Tensor to = destination.permute(order);
  const at::Tensor from = source.permute(order);
  const at::Tensor host = CanMoveDirectly(to, from) ? to : HostTensorLike(from);
  const OnDevice on(from.device().index());
  const ops::Target target(on.device(), "aten::copy_");
  const ops::View view = ElementsOf(Stored(from));
  if (const std::optional<ops::View> pinned = PinnedView(host, view)) {
    ops::Copy(target, *pinned, view);
    if (waits) AwaitIfPinned(host);
    return;
  }
  ops::Download(target, host.mutable_data_ptr(), view.dtype(), view);
  if (host.is_same(to)) return;
  AwaitIfPinned(to);
  to.copy_(host);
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
void CopyElements(const at::Tensor& destination, const at::Tensor& source, bool waits) {
  if (destination.dim() >= Shape::kMaxRank) {  // BitsOf needs one to spare.
    const IntArrayRef sizes = source.sizes();
    const int64_t shortest = std::ranges::min_element(sizes) - sizes.begin();
    for (int64_t i = 0; i < source.size(shortest); ++i) {
      CopyElements(destination.select(shortest, i), source.select(shortest, i), waits);
    }
  } else if (!IsOnDevice(destination)) {
    DownloadTensor(destination, source, waits);
  } else if (!IsOnDevice(source)) {
    UploadTensor(destination, source.cpu(), waits);
  } else {
    CopyOnDevice(destination, source);
  }
}

at::Tensor CopyFrom(const at::Tensor& source, const at::Tensor& destination, bool non_blocking) {
  at::assert_no_internal_overlap(destination);
  const at::Tensor repeated =
      source.sizes() == destination.sizes() ? source : source.expand(destination.sizes());
  if (destination.numel() > 0)
    Translating([&] { CopyElements(destination, repeated, !non_blocking); });
  return destination;
}

// Autocast makes so many conversions that the three further dispatches of the general way would
// show.
at::Tensor CopyAs(const at::Tensor& self, std::optional<ScalarType> type,
                  std::optional<at::Layout> layout, std::optional<c10::Device> device,
                  std::optional<bool> pins, bool non_blocking,
                  std::optional<at::MemoryFormat> format) {
  const ScalarType wanted = type.value_or(self.scalar_type());
  const bool is_plain = IsOnDevice(self) && device.value_or(self.device()) == self.device() &&
                        layout.value_or(at::kStrided) == at::kStrided && !pins.value_or(false) &&
                        format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve &&
                        self.is_non_overlapping_and_dense() && self.dim() < Shape::kMaxRank &&
                        !IsLazy(self) && FindDType(wanted) && FindDType(self.scalar_type()) &&
                        LocationOf(self.storage()).offset == 0;
  if (!is_plain)
    return at::native::_to_copy(self, type, layout, device, pins, non_blocking, format);
  const OnDevice on(self.device().index());
  at::Tensor copy = NewTensor(self.sizes(), self.strides(), wanted);
  Translating([&] { ops::Copy({on.device(), "aten::_to_copy"}, ViewOf(copy), ViewOf(self)); });
  return copy;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_to_copy", CopyAs);
  library.impl("_copy_from", CopyFrom);
  library.impl("_local_scalar_dense", [](const at::Tensor& self) { return self.cpu().item(); });
  Define({"_assert_async", "_assert_async.msg"}, [](const Call& call) {
    Need(call.tensor(0).numel() == 1 && call.tensor(0).is_nonzero());
    return Results{};
  });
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
