// Ops that make tensors, or change which elements of a storage they see. They compute nothing.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include "kernels/views.h"
#include "runtime/allocators.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

c10::DeviceIndex IndexFor(std::optional<c10::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "only a tensor on the CPU can be pinned");
  return IndexOrCurrent(device ? device->index() : c10::DeviceIndex{-1});
}

at::Tensor Empty(IntArrayRef sizes, std::optional<ScalarType> type,
                 std::optional<at::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  const OnDevice on(IndexFor(device, pin_memory));
  return NewTensor(sizes, c10::dtype_or_default(type),
                   format.value_or(at::MemoryFormat::Contiguous));
}

at::Tensor EmptyStrided(IntArrayRef sizes, IntArrayRef strides, std::optional<ScalarType> type,
                        std::optional<at::Layout> /*layout*/, std::optional<c10::Device> device,
                        std::optional<bool> pin_memory) {
  const OnDevice on(IndexFor(device, pin_memory));
  return NewTensor(sizes, strides, c10::dtype_or_default(type));
}

// Before the tensor changes, so that running out of memory leaves it whole.
void MakeRoom(const c10::Storage& storage, size_t bytes) {
  if (bytes > storage.nbytes()) ResizeStorage(storage, bytes);
}

const at::Tensor& Resize(const at::Tensor& self, IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  c10::TensorImpl& tensor = *self.unsafeGetTensorImpl();
  if (self.sizes() != sizes) {
    at::detail::check_size_nonnegative(sizes);
    if (c10::multiply_integers(sizes) > 0) {
      MakeRoom(self.storage(), at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(),
                                                                          self.storage_offset()));
    }
    tensor.set_sizes_contiguous(sizes);
  }
  if (format) tensor.empty_tensor_restride(*format);
  return self;
}

at::Tensor& SetStorage(at::Tensor& self, c10::Storage storage, int64_t offset, IntArrayRef sizes,
                       IntArrayRef strides) {
  const at::DimVector steps =
      strides.empty() ? c10::contiguous_strides(sizes) : at::DimVector(strides);
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, IntArrayRef(steps));
  if (c10::multiply_integers(sizes) > 0) {
    MakeRoom(self.storage(),
             at::detail::computeStorageNbytes(sizes, steps, self.itemsize(), offset));
  }
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, steps, offset);
  return self;
}

at::Tensor& DropStorage(at::Tensor& self) {
  const OnDevice on(self.device().index());
  return SetStorage(self, NewTensor({0}, self.scalar_type()).storage(), 0, {0}, {});
}

// If not, `module.to` makes new parameters, and so unties shared ones.
bool CanTakeDataOf(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return (tensor.is_cpu() || IsOnDevice(tensor)) && tensor.layout() == at::kStrided &&
           !tensor.is_nested() && !tensor.is_quantized() &&
           !tensor.key_set().has(c10::DispatchKey::Python);
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

void UseKernelOfCpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", Empty);
  library.impl("empty_strided", EmptyStrided);
  library.impl("resize_", Resize);
  library.impl("set_", DropStorage);
  library.impl("set_.source_Storage_storage_offset", SetStorage);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("_has_compatible_shallow_copy_type", CanTakeDataOf);
  library.impl("record_stream", [](at::Tensor& /*self*/, c10::Stream /*stream*/) {});
  // These touch no element themselves, but only call other ops.
  for (const char* name :
       {"unfold", "view_as_real", "view_as_complex", "is_set_to", "roll", "zero_",
        "set_.source_Storage", "set_.source_Tensor", "_transformer_encoder_layer_fwd"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&UseKernelOfCpu>());
  }
}

}  // namespace
}  // namespace cleat::glue
