// What the functions on tensors are built from.
#pragma once

#include <initializer_list>

#include "cleat/functions.h"
#include "device/engine.h"

namespace cleat::internal {

struct GradNode;

struct TensorImpl {
  TensorImpl(std::shared_ptr<Device> its_device, BlockHandle its_block, const View& its_view)
      : device(std::move(its_device)), block(std::move(its_block)), view(its_view) {
    block->tensors.fetch_add(1, std::memory_order_relaxed);
  }
  TensorImpl(const TensorImpl&) = delete;
  TensorImpl& operator=(const TensorImpl&) = delete;
  ~TensorImpl() { --block->tensors; }

  static TensorImpl& Of(const Tensor& tensor);  // Throws if it is undefined.
  static Tensor Wrap(std::shared_ptr<Device> device, const View& view);

  std::shared_ptr<Device> device;  // First, so that it outlives the block.
  BlockHandle block;
  View view;
  std::shared_ptr<GradNode> node = nullptr;  // Null unless it requires a gradient.
};

inline const View& ViewOf(const Tensor& tensor) { return TensorImpl::Of(tensor).view; }
inline Engine& EngineOf(const Tensor& tensor) { return Engine::Of(*tensor.device()); }

// Another view of the storage of `tensor`, outside the graph.
inline Tensor Aliasing(const Tensor& tensor, const View& view) {
  return TensorImpl::Wrap(tensor.device(), view);
}

void RequireDefined(std::string_view op, const Tensor& tensor);
void RequireSameDevice(std::string_view op, const Tensor& a, const Tensor& b);

// `axis` in [0, rank), from one that may count from the end.
int NormalizeAxis(std::string_view op, int64_t axis, int rank);

// The type in which this thread computes on elements of `storage`.
DType ArithmeticOf(DType storage);

// Makes the calling thread's ArithmeticScope this one, or none, and returns what it was.
std::optional<DType> ExchangeArithmetic(std::optional<DType> type);
std::optional<DType> ChosenArithmetic();

// What a function that needs floating point gives for an operand of this type.
inline DType FloatingFor(DType dtype) { return IsFloating(dtype) ? dtype : DType::kF32; }

// Throws unless `out`, if it is defined, can take a result of `shape` from these operands.
void RequireOut(std::string_view op, const Tensor& out, const Shape& shape,
                std::initializer_list<const Tensor*> operands = {});

// `out`, checked, or else a new tensor on the operands' device. Null operands are skipped.
Tensor ResultTensor(std::string_view op, std::initializer_list<const Tensor*> operands,
                    const Shape& shape, DType dtype, const Tensor& out);

// Whether they are images whose strides put the channels last, as row-major ones would not.
inline bool IsChannelsLast(const View& view) {
  return view.rank() == 4 && view.strides[1] == 1 && view.shape[1] > 1 &&
         std::max(view.strides[2], view.strides[3]) >= view.shape[1] &&
         view.shape[2] * view.shape[3] > 1;
}

// Gives a new tensor of four axes such strides.
void PutChannelsLast(const Tensor& fresh);

}  // namespace cleat::internal
