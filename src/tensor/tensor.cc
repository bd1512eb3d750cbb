#include <utility>

#include "tensor/autograd.h"

namespace cleat {

using internal::Engine;
using internal::Require;
using internal::TensorImpl;
using internal::View;

Tensor::Tensor(std::shared_ptr<Device> device, const Shape& shape, DType dtype, Place place) {
  Require(device != nullptr, "Tensor: the device is null");
  internal::BlockHandle block = Engine::Of(*device).NewBlock(shape.count() * SizeOf(dtype), place);
  const View view = View::Packed(block.get(), dtype, shape);
  impl_ = std::make_shared<TensorImpl>(std::move(device), std::move(block), view);
}

Tensor Tensor::OverBlock(std::shared_ptr<Device> device, Block* block, const Shape& shape,
                         DType dtype, int64_t offset, const Strides& strides) {
  constexpr std::string_view kName = "Tensor::OverBlock";
  Require(device != nullptr && block != nullptr, "{}: the device or the block is null", kName);
  shape.count();  // Refuses sizes whose strides would overflow.
  const View view{&internal::Impl(*block), dtype, offset, shape,
                  strides.rank() == 0 ? internal::PackedStrides(shape) : strides};
  Engine::Of(*device).RequireReachable(kName, *view.block);
  RequireInBounds(kName, view);
  Require(block->place() != Place::kBorrowed ||
              reinterpret_cast<uintptr_t>(view.block->host()) % SizeOf(dtype) == 0,
          "{}: the borrowed memory is not aligned for {}", kName, dtype);
  return TensorImpl::Wrap(std::move(device), view);
}

const std::shared_ptr<Device>& Tensor::device() const { return TensorImpl::Of(*this).device; }
Block* Tensor::block() const { return internal::ViewOf(*this).block; }
DType Tensor::dtype() const { return internal::ViewOf(*this).dtype; }
int64_t Tensor::offset() const { return internal::ViewOf(*this).offset; }
const Shape& Tensor::shape() const { return internal::ViewOf(*this).shape; }
const Strides& Tensor::strides() const { return internal::ViewOf(*this).strides; }
Tensor Tensor::Detach() const { return internal::Aliasing(*this, internal::ViewOf(*this)); }

void Tensor::CopyIn(const void* values, size_t size, DType dtype) const {
  Require(std::cmp_equal(size, count()), "Tensor::FromVector: shape {} needs {} values, got {}",
          shape(), count(), size);
  Engine::Of(*device()).Upload("Tensor::FromVector", impl_->view, values, dtype);
}

void Tensor::CopyOut(void* values, size_t size, DType dtype) const {
  Require(std::cmp_equal(size, count()), "Tensor::Item: needs one element, got shape {}", shape());
  Engine::Of(*device()).Download("Reading a tensor", values, dtype, impl_->view);
}

namespace {

Block* BlockForKernel(const Tensor& tensor) {
  const View& view = internal::ViewOf(tensor);
  Require(view.IsPacked(),
          "Kernel: a tensor must be row-major, got {} with strides {}; copy it, or pass its block "
          "and strides",
          view, view.strides);
  return view.block;
}

}  // namespace

KernelArgument Read(const Tensor& tensor) {
  return {BlockForKernel(tensor), tensor.offset(), /*is_written=*/false, tensor.dtype()};
}
KernelArgument Write(const Tensor& tensor) {
  return {BlockForKernel(tensor), tensor.offset(), /*is_written=*/true, tensor.dtype()};
}
Tensor::operator KernelArgument() const { return Write(*this); }

ArithmeticScope::ArithmeticScope(DType dtype) {
  Require(dtype == DType::kF32 || dtype == DType::kF64,
          "ArithmeticScope: arithmetic is in f32 or f64, got {}", dtype);
  outer_ = internal::ExchangeArithmetic(dtype);
}

ArithmeticScope::~ArithmeticScope() { internal::ExchangeArithmetic(outer_); }

namespace internal {
namespace {
thread_local std::optional<DType> chosen_arithmetic;
}  // namespace

std::optional<DType> ChosenArithmetic() { return chosen_arithmetic; }

std::optional<DType> ExchangeArithmetic(std::optional<DType> type) {
  return std::exchange(chosen_arithmetic, type);
}

DType ArithmeticOf(DType storage) {
  return IsFloating(storage) && chosen_arithmetic ? *chosen_arithmetic : ArithmeticFor(storage);
}

TensorImpl& TensorImpl::Of(const Tensor& tensor) {
  RequireDefined("Tensor", tensor);
  return *tensor.impl_;
}

Tensor TensorImpl::Wrap(std::shared_ptr<Device> device, const View& view) {
  Tensor tensor;
  tensor.impl_ =
      std::make_shared<TensorImpl>(std::move(device), view.block->shared_from_this(), view);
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
  Fail("{}: operands must share a device, got {} on {} and {} on {}{}", op, ViewOf(a), name(a),
       ViewOf(b), name(a) == name(b) ? "another Device for " : "", name(b));
}

int NormalizeAxis(std::string_view op, int64_t axis, int rank) {
  Require<OutOfRange>(axis >= -rank && axis < rank, "{}: a tensor with {} axes has no axis {}", op,
                      rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void RequireOut(std::string_view op, const Tensor& out, const Shape& shape,
                std::initializer_list<const Tensor*> operands) {
  if (!out.defined()) return;
  bool needs_grad = NeedsGrad(out);
  for (const Tensor* operand : operands) {
    if (operand == nullptr) continue;
    RequireSameDevice(op, out, *operand);
    needs_grad |= NeedsGrad(*operand);
  }
  Require(out.shape() == shape, "{}: the output must have shape {}, got {}", op, shape,
          out.shape());
  Require(IsWritable(ViewOf(out)),
          "{}: elements of an output must not overlap, got {} with strides {}", op, ViewOf(out),
          out.strides());
  Require(!needs_grad,
          "{}: writing into a given tensor has no gradient; use a NoGradScope or Detach", op);
}

void PutChannelsLast(const Tensor& fresh) {
  View& view = TensorImpl::Of(fresh).view;
  const Shape& shape = view.shape;
  view = View::Packed(view.block, view.dtype, {shape[0], shape[2], shape[3], shape[1]})
             .Permuted({0, 3, 1, 2});
}

Tensor ResultTensor(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out) {
  RequireOut(op, out, shape, operands);
  if (out.defined()) return out;
  const Tensor* first = nullptr;
  for (const Tensor* operand : operands) {
    if (operand == nullptr) continue;
    if (first == nullptr) first = operand;
    if (operand != first) RequireSameDevice(op, *first, *operand);
  }
  Require(first != nullptr, "{}: at least one operand must be a tensor", op);
  RequireDefined(op, *first);
  return {first->device(), shape, dtype};
}

}  // namespace internal
}  // namespace cleat
