// Tensors over the same memory, for PyTorch and for cleat's Python package. These two libraries
// share only libcleat, so a cleat::Tensor passes between them by its address.
#include <torch/library.h>

#include "cleat/tensor.h"
#include "kernels/views.h"
#include "runtime/allocators.h"
#include "runtime/devices.h"

namespace cleat::glue {
namespace {

// The receiver deletes it.
int64_t NewCleatTensor(const at::Tensor& x) {
  TORCH_CHECK_VALUE(IsOnDevice(x), "expected a tensor on a cleat device, got one on ", x.device());
  TORCH_CHECK_TYPE(FindDType(x.scalar_type()), "a cleat.Tensor cannot hold ", x.scalar_type());
  const ops::View view = ViewOf(x);
  return reinterpret_cast<intptr_t>(
      new Tensor(Tensor::OverBlock(SharedDeviceAt(x.device().index()), view.block(), view.shape(),
                                   view.dtype(), view.offset(), view.strides())));
}

at::Tensor TensorOver(int64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const Tensor& x = *reinterpret_cast<const Tensor*>(address);
  c10::DeviceIndex index = 0;
  while (index < DeviceCount() && !DeviceAt(index).ComputesOn(*x.block())) ++index;
  TORCH_CHECK_VALUE(index < DeviceCount(),
                    "the tensor's memory is not that of any of PyTorch's cleat devices");
  const OnDevice on(index);
  auto type = at::kByte;
  while (FindDType(type) != x.dtype()) type = static_cast<ScalarType>(static_cast<int>(type) + 1);
  return NewTensor({0}, type).set_(StorageOver(x.block(), x.device()), x.offset(),
                                   SizesOf(x.shape()), SizesOf(x.strides()));
}

TORCH_LIBRARY_FRAGMENT(cleat, library) {
  library.def("new_cleat_tensor", NewCleatTensor);
  library.def("tensor_over", TensorOver);
}

}  // namespace
}  // namespace cleat::glue
