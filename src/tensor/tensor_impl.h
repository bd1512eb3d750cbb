// What the functions on tensors are built from.
#pragma once

#include <initializer_list>

#include "base/axes.h"
#include "base/require.h"
#include "cleat/functions.h"
#include "cleat/ops/map.h"

CLEAT_FORMAT_WITH_TO_STRING(cleat::ops::View);

namespace cleat::internal {

using ops::Expr;

struct GradNode;

struct TensorImpl {
  TensorImpl(std::shared_ptr<Device> its_device, SharedBlock its_block, const ops::View& its_view)
      : device(std::move(its_device)), block(std::move(its_block)), view(its_view) {}

  static TensorImpl& Of(const Tensor& tensor);  // Throws if it is undefined.
  static Tensor Wrap(std::shared_ptr<Device> device, const ops::View& view);

  std::shared_ptr<Device> device;  // First, so that it outlives the block.
  SharedBlock block;
  ops::View view;
  std::shared_ptr<GradNode> node = nullptr;  // Null unless it requires a gradient.
};

// For an operand that may be left out.
inline ops::View ViewIfAny(const Tensor& tensor) {
  return tensor.defined() ? tensor.view() : ops::View();
}

// Another view of the storage of `tensor`, outside the graph.
inline Tensor Aliasing(const Tensor& tensor, const ops::View& view) {
  return TensorImpl::Wrap(tensor.device(), view);
}

void RequireDefined(std::string_view op, const Tensor& tensor);
void RequireSameDevice(std::string_view op, const Tensor& a, const Tensor& b);

// The same for `x` and each of the others that is defined.
void RequireSameDevice(std::string_view op, const Tensor& x,
                       std::initializer_list<const Tensor*> optional);

void RequireApart(std::string_view op, const Tensor& output, const Tensor& other);

// What a function that needs floating point gives for an operand of this type.
inline DType FloatingFor(DType dtype) { return IsFloating(dtype) ? dtype : DType::kF32; }

// Throws unless `out`, if it is defined, can take a result of `shape` from these operands. Null and
// undefined ones are skipped.
void RequireOut(std::string_view op, const Tensor& out, const Shape& shape,
                std::initializer_list<const Tensor*> operands = {});

// `out`, checked, or else a new tensor on the operands' device.
Tensor ResultTensor(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out);

// Whether they are images whose strides put the channels last, as row-major ones would not.
inline bool IsChannelsLast(const ops::View& view) {
  const Shape& shape = view.shape();
  const Strides& strides = view.strides();
  return view.rank() == 4 && strides[1] == 1 && shape[1] > 1 &&
         std::max(strides[2], strides[3]) >= shape[1] && shape[2] * shape[3] > 1;
}

// Gives a new tensor other strides that fill its block, or channels-last ones if it has four axes.
void SetLayout(const Tensor& fresh, const Strides& strides);
void PutChannelsLast(const Tensor& fresh);
// Likewise lays [batch, heads, length, size] out as [batch, length, heads, size].
void PutHeadsInRows(const Tensor& fresh);

// As ResultTensor, but a new one is channels-last.
Tensor ResultImages(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out);

}  // namespace cleat::internal
