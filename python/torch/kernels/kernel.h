// How an ATen op gets a kernel.
//
// Kernels are boxed: they take the op's arguments by position, and are registered by name. That
// needs none of ATen's slow headers, one kernel serves an op's `out` and in-place forms too, and a
// call that cleat refuses can go on to the fallback as it is.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <initializer_list>

#include "kernels/views.h"

namespace cleat::glue {

using Results = c10::SmallVector<c10::IValue, 3>;

// One call of an op, with the device of its tensors current.
class Call {
 public:
  Call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, Device& device);

  size_t size() const { return inputs_; }  // Without the `out` arguments.
  const c10::IValue& operator[](size_t i) const { return arguments_[i]; }
  at::Tensor tensor(size_t i) const;  // Undefined for None.
  ops::View view(size_t i) const { return ViewOf(tensor(i)); }
  double real(size_t i) const { return ScalarFor(arguments_[i].toScalar()).real; }
  int axis(size_t i, const at::Tensor& of) const;

  const c10::FunctionSchema& schema() const { return schema_; }
  Device& device() const { return device_; }
  operator ops::Target() const { return {device_, schema_.name()}; }

  // The tensor that the caller gave for a result: an `out` argument, or `self` if it is in place.
  at::Tensor GivenResult(size_t which = 0) const;

  // That one, resized if need be, or else a new one.
  at::Tensor Result(IntArrayRef sizes, ScalarType type, size_t which = 0,
                    at::MemoryFormat format = at::MemoryFormat::Contiguous) const;

 private:
  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> arguments_;
  Device& device_;
  size_t inputs_;
};

// A kernel that throws Unsupported or InvalidArgument, as cleat::ops do before they write, leaves
// the call to the CPU. That gives the right result, or PyTorch's own error.
using OpKernel = std::function<Results(const Call&)>;

inline void Need(bool holds) {
  if (!holds) throw Unsupported("cleat has no kernel for these arguments");
}

// For ops with names such as "mm" and "mm.out".
void Define(std::initializer_list<std::string_view> names, const OpKernel& kernel);

// For each form of the op `base` that takes so many tensors and numbers first: in place or not,
// with or without `out`. Forms that PyTorch composes from others are left to it.
void DefineForms(std::string_view base, size_t operands, const OpKernel& kernel);

// For each form of the op `_foreach_base`. A call that is refused, or that has tensors of several
// devices, goes to PyTorch's own loop over the lists.
void DefineForeach(std::string_view base, const OpKernel& kernel);

// Tells autograd that such a kernel has written these, as PyTorch does for any other op.
inline void NoteWrites(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  }
}

inline bool IsDeclaredWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// The device of a call's tensors, or else its `device` argument. Throws if they differ.
c10::DeviceIndex DeviceOfCall(const c10::FunctionSchema& schema,
                              c10::ArrayRef<c10::IValue> arguments);

// Calls `visit` with each tensor of an argument, which may be a list.
void ForEachTensor(const c10::IValue& argument,
                   const std::function<void(const at::Tensor&)>& visit);

// The argument with each of its tensors replaced.
c10::IValue MapTensors(const c10::IValue& argument,
                       const std::function<at::Tensor(const at::Tensor&)>& map);

}  // namespace cleat::glue
