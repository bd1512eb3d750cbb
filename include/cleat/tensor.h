#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cleat/device.h"
#include "cleat/dtype.h"
#include "cleat/kernel_argument.h"
#include "cleat/ops/view.h"
#include "cleat/shape.h"
#include "cleat/thread_context.h"

namespace cleat {

namespace internal {
struct TensorImpl;
}  // namespace internal

// Typed elements in a block: element (i, j, ...) is at offset + i * strides[0] + j * strides[1] +
// ... Copies of a Tensor share its storage and its gradient, so `const` does not protect the
// elements. A tensor keeps its block and its device alive. cleat/functions.h has the math.
class Tensor {
 public:
  // No tensor. Using it throws InvalidArgument, except as an `out` that is left to the function.
  Tensor() = default;

  // Row-major and uninitialised. An OpenCL device computes on kDevice tensors only; those in its
  // other places are for Copy.
  Tensor(std::shared_ptr<Device> device, const Shape& shape, DType dtype = DType::kF32,
         Place place = Place::kDevice);

  // A tensor over a block that you made, row-major unless `strides` are given. Offset and strides
  // count elements and are not negative. Throws InvalidArgument if it does not fit.
  static Tensor OverBlock(std::shared_ptr<Device> device, Block* block, const Shape& shape,
                          DType dtype, int64_t offset = 0, const Strides& strides = {});

  // A copy of `values`, which are in row-major order, converted to `dtype`.
  template <typename T>
  static Tensor FromVector(std::shared_ptr<Device> device, const std::vector<T>& values,
                           const Shape& shape, DType dtype = DTypeOf<T>()) {
    Tensor tensor(std::move(device), shape, dtype);
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<uint8_t> bytes(values.begin(), values.end());
      tensor.CopyIn(bytes.data(), bytes.size(), DType::kBool);
    } else {
      tensor.CopyIn(values.data(), values.size(), DTypeOf<T>());
    }
    return tensor;
  }

  // The elements in row-major order, converted to T. Waits for them.
  template <typename T>
  std::vector<T> ToVector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(count());
    CopyOut(values.data(), values.size(), DTypeOf<T>());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  // The only element, converted to T. Waits for it.
  template <typename T>
  T Item() const {
    T value{};
    CopyOut(&value, 1, DTypeOf<T>());
    return value;
  }

  bool defined() const { return impl_ != nullptr; }
  const std::shared_ptr<Device>& device() const;
  const ops::View& view() const;  // For cleat::ops, which know nothing of gradients.
  Block* block() const;
  DType dtype() const;
  int64_t offset() const;
  const Shape& shape() const;
  const Strides& strides() const;
  int rank() const { return shape().rank(); }
  int64_t count() const { return shape().count(); }

  // Unmarked, a Kernel's argument counts as written.
  operator KernelArgument() const;

  // ---- Gradients. Use one graph from one thread at a time. ----

  // Makes this floating-point tensor a leaf whose gradient Backward computes. With a `buffer`, of
  // the same shape and any floating-point type, the gradient is always written there, and the
  // present one is dropped. Throws InvalidArgument if it was computed from a leaf: Detach it first.
  //
  // Leaves whose buffers share elements are tied. Their gradients add up there, they get one
  // together, frozen or not, and dropping or clearing that of one clears them all.
  const Tensor& RequireGrad(const Tensor& buffer = {}) const;

  // Gives this leaf's gradients `dtype` and its own layout, unless it has a buffer. Each takes the
  // memory of the one before, unless a tensor still refers to that. Optimizers call this.
  void ReserveGrad(DType dtype) const;

  // The buffer that RequireGrad gave this leaf; undefined if there is none.
  Tensor grad_buffer() const;

  // Whether the two are one leaf.
  bool SharesGradWith(const Tensor& other) const;

  // Keeps a leaf out of later graphs, until the next RequireGrad. It keeps its buffer.
  void Freeze() const;

  // Whether it is a leaf: RequireGrad has been called on it. If not, Freeze, grad, ClearGrad and
  // SetGrad throw InvalidArgument.
  bool keeps_grad() const;

  // Whether this is a leaf that is not frozen, or was computed from one outside a NoGradScope.
  bool requires_grad() const;

  // Adds the gradient of this tensor, which has one element, to that of each leaf behind it, and
  // frees the graph. A larger one needs the `gradient` that it is to pass back, of its own shape.
  // Throws InvalidArgument if a tensor that it needs has been written since.
  void Backward(const Tensor& gradient = {}) const;

  // A leaf's gradient; undefined if no Backward has reached it since ClearGrad.
  Tensor grad() const;

  // Makes the next gradient replace this leaf's, which costs less than adding to zeros.
  void ClearGrad() const;

  // Makes a leaf's gradient a copy of `gradient`, which has its shape.
  void SetGrad(const Tensor& gradient) const;

  // `elements`, which have this tensor's shape, type and device, with its gradient and graph.
  Tensor WithElements(const Tensor& elements) const;

  // The same elements, cut off from the graph.
  Tensor Detach() const;

  // For a garbage collector: each `backward` of WithGradient that only this handle keeps alive.
  std::vector<const std::function<std::vector<Tensor>(const Tensor&)>*> OwnedBackwards() const;

 private:
  friend struct internal::TensorImpl;

  void CopyIn(const void* values, size_t size, DType dtype) const;
  void CopyOut(void* values, size_t size, DType dtype) const;

  std::shared_ptr<internal::TensorImpl> impl_;
};

// A row-major tensor as the argument of a Kernel: its block, and its offset in elements.
KernelArgument Read(const Tensor& tensor);
KernelArgument Write(const Tensor& tensor);

// Whether functions called on this thread record what Backward needs. At first they do.
bool IsGradEnabled();
void SetGradEnabled(bool enabled);

// While it lives, functions called on this thread record nothing for Backward.
class NoGradScope {
 public:
  NoGradScope();
  NoGradScope(const NoGradScope&) = delete;
  NoGradScope& operator=(const NoGradScope&) = delete;
  ~NoGradScope();

 private:
  bool was_enabled_;
};

}  // namespace cleat
