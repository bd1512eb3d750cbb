#include <utility>

#include "cleat/ops/copy.h"
#include "cleat/ops/window.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Require;
using internal::TensorImpl;

Tensor::Tensor(std::shared_ptr<Device> device, const Shape& shape, DType dtype, Place place) {
  Require(device != nullptr, "Tensor: the device is null");
  SharedBlock block = device->NewSharedBlock(shape.count() * SizeOf(dtype), place);
  const ops::View view(block.get(), dtype, shape);
  impl_ = std::make_shared<TensorImpl>(std::move(device), std::move(block), view);
}

Tensor Tensor::OverBlock(std::shared_ptr<Device> device, Block* block, const Shape& shape,
                         DType dtype, int64_t offset, const Strides& strides) {
  constexpr std::string_view kName = "Tensor::OverBlock";
  Require(device != nullptr && block != nullptr, "{}: the device or the block is null", kName);
  Require(block->place() != Place::kDevice || device->ComputesOn(*block),
          "{}: the block is in the memory of another device", kName);
  return TensorImpl::Wrap(std::move(device), {block, dtype, shape, offset, strides});
}

const std::shared_ptr<Device>& Tensor::device() const { return TensorImpl::Of(*this).device; }
const ops::View& Tensor::view() const { return TensorImpl::Of(*this).view; }
Block* Tensor::block() const { return view().block(); }
DType Tensor::dtype() const { return view().dtype(); }
int64_t Tensor::offset() const { return view().offset(); }
const Shape& Tensor::shape() const { return view().shape(); }
const Strides& Tensor::strides() const { return view().strides(); }
Tensor Tensor::Detach() const { return internal::Aliasing(*this, view()); }

void Tensor::CopyIn(const void* values, size_t size, DType dtype) const {
  Require(std::cmp_equal(size, count()), "Tensor::FromVector: shape {} needs {} values, got {}",
          shape(), count(), size);
  ops::Upload({device(), "Tensor::FromVector"}, view(), values, dtype);
}

void Tensor::CopyOut(void* values, size_t size, DType dtype) const {
  Require(std::cmp_equal(size, count()), "Tensor::Item: needs one element, got shape {}", shape());
  ops::Download({device(), "Reading a tensor"}, values, dtype, view());
}

KernelArgument Read(const Tensor& tensor) {
  const ops::View& view = tensor.view();
  Require(view.IsPacked(),
          "Kernel: a tensor must be row-major, got {} with strides {}; copy it, or pass its block "
          "and strides",
          view, view.strides());
  KernelArgument argument(view.block(), view.offset(), /*is_written=*/false, view.dtype());
  argument.bytes_ = view.bytes();
  return argument;
}

KernelArgument Write(const Tensor& tensor) {
  KernelArgument argument = Read(tensor);
  argument.is_written_ = true;
  return argument;
}

Tensor::operator KernelArgument() const { return Write(*this); }

namespace internal {

TensorImpl& TensorImpl::Of(const Tensor& tensor) {
  RequireDefined("Tensor", tensor);
  return *tensor.impl_;
}

Tensor TensorImpl::Wrap(std::shared_ptr<Device> device, const ops::View& view) {
  Tensor tensor;
  tensor.impl_ = std::make_shared<TensorImpl>(std::move(device), SharedBlock(view.block()), view);
  return tensor;
}

void RequireDefined(std::string_view op, const Tensor& tensor) {
  Require(tensor.defined(), "{}: the tensor is undefined", op);
}

void RequireSameDevice(std::string_view op, const Tensor& a, const Tensor& b) {
  RequireDefined(op, a);
  RequireDefined(op, b);
  if (a.device() == b.device()) return;
  const auto name = [](const Tensor& tensor) {
    const int id = tensor.device()->id();
    return id < 0 ? "cpu" : fmt::format("opencl:{}", id);
  };
  Fail("{}: operands must share a device, got {} on {} and {} on {}{}", op, a.view(), name(a),
       b.view(), name(a) == name(b) ? "another Device for " : "", name(b));
}

void RequireSameDevice(std::string_view op, const Tensor& x,
                       std::initializer_list<const Tensor*> optional) {
  RequireDefined(op, x);
  for (const Tensor* other : optional) {
    if (other->defined()) RequireSameDevice(op, x, *other);
  }
}

void RequireApart(std::string_view op, const Tensor& output, const Tensor& other) {
  Require(!MayOverlap(output.view(), other.view()),
          "{}: the output {} at element {} overlaps the addresses of the operand {} at element {}",
          op, output.view(), output.offset(), other.view(), other.offset());
}

void RequireOut(std::string_view op, const Tensor& out, const Shape& shape,
                std::initializer_list<const Tensor*> operands) {
  if (!out.defined()) return;
  bool needs_grad = NeedsGrad(out);
  for (const Tensor* operand : operands) {
    if (operand == nullptr || !operand->defined()) continue;
    RequireSameDevice(op, out, *operand);
    needs_grad |= NeedsGrad(*operand);
  }
  Require(out.shape() == shape, "{}: the output must have shape {}, got {}", op, shape,
          out.shape());
  Require(out.view().IsWritable(),
          "{}: elements of an output must not overlap, got {} with strides {}", op, out.view(),
          out.strides());
  Require(!needs_grad,
          "{}: writing into a given tensor has no gradient; use a NoGradScope or Detach", op);
}

void SetLayout(const Tensor& fresh, const Strides& strides) {
  TensorImpl::Of(fresh).view = {fresh.block(), fresh.dtype(), fresh.shape(), 0, strides};
}

void PutChannelsLast(const Tensor& fresh) {
  if (fresh.rank() == 4) SetLayout(fresh, ops::ChannelsLastStrides(fresh.shape()));
}

void PutHeadsInRows(const Tensor& fresh) {
  if (fresh.rank() != 4) return;
  const Shape& shape = fresh.shape();
  SetLayout(fresh, {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1});
}

Tensor ResultTensor(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out) {
  RequireOut(op, out, shape, operands);
  if (out.defined()) return out;
  const Tensor* first = nullptr;
  for (const Tensor* operand : operands) {
    if (operand == nullptr || !operand->defined()) continue;
    if (first == nullptr) first = operand;
    if (operand != first) RequireSameDevice(op, *first, *operand);
  }
  Require(first != nullptr, "{}: at least one operand must be a tensor", op);
  return {first->device(), shape, dtype};
}

Tensor ResultImages(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out) {
  Tensor result = ResultTensor(op, operands, shape, dtype, out);
  if (!out.defined()) PutChannelsLast(result);
  return result;
}

}  // namespace internal
}  // namespace cleat
