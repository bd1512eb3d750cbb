// Reverse-mode differentiation. A function computes its result, then attaches a closure that turns
// the result's gradient into those of its inputs, by calling functions on tensors like any other
// code.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tensor/tensor_impl.h"

namespace cleat::internal {

// Whether a function of `tensor` must attach a backward closure.
bool NeedsGrad(const Tensor& tensor);

// Null ones are plain numbers.
inline bool AnyNeedsGrad(std::initializer_list<const Tensor*> inputs) {
  for (const Tensor* input : inputs) {
    if (input != nullptr && NeedsGrad(*input)) return true;
  }
  return false;
}

// A tensor kept for a backward closure. It may be undefined.
class Saved {
 public:
  Saved(std::string_view op, const Tensor& tensor);

  // These throw if its elements may have been written since, unless only its shape is wanted.
  const Tensor& get() const;
  ops::View view(bool is_read = true) const { return ViewIfAny(is_read ? get() : tensor_); }

 private:
  std::string_view op_;
  Tensor tensor_;
  uint64_t version_;
};

inline uint64_t VersionOf(const Tensor& tensor) { return tensor.view().bytes().version(); }

// An operand kept for a backward closure.
class SavedOperand {
 public:
  SavedOperand(std::string_view op, const Operand& operand);

  Operand get() const { return saved_ ? saved_->get() : number_; }

 private:
  std::optional<Saved> saved_;
  Operand number_ = 0;
};

// What a backward closure hands its results to. Inputs are numbered as they were attached.
class Gradients {
 public:
  virtual bool needed(size_t input) const = 0;

  // Whether `dy` is the 1 that Backward starts from, by which nothing needs multiplying.
  virtual bool IsSeed(const Tensor& dy) const = 0;

  // Where an op is to write the input's gradient, which is added once the closure returns; no view
  // if it is not needed. That is a leaf's own buffer, if it has one of the types in which the input
  // is stored or computed and holds nothing yet, which saves a copy for every weight.
  // Images and heads have any strides. New images are channels-last, and new heads lie as
  // PutHeadsInRows says, unless a leaf will keep them.
  enum class Layout { kRowMajor, kImages, kHeads };
  virtual ops::View Destination(size_t input, Layout layout) = 0;
  ops::View Destination(size_t input) { return Destination(input, Layout::kRowMajor); }
  ops::View DestinationLike(size_t input, const ops::View& like) {
    return Destination(input, IsChannelsLast(like) ? Layout::kImages : Layout::kRowMajor);
  }

  // The input's gradient so far, or zeros, to add into in place. It takes the place of Add.
  virtual Tensor Accumulator(size_t input) = 0;

  // Ignores an input that is not needed. Sums over the axes along which the input was broadcast.
  virtual void Add(size_t input, const Tensor& gradient) = 0;

 protected:
  ~Gradients() = default;
};

using BackwardFunction = std::function<void(const Tensor& dy, Gradients& gradients)>;

// Makes `result`, which nobody else holds yet, depend on `inputs`. Null inputs are plain numbers.
void Attach(std::string_view op, const Tensor& result, std::span<const Tensor* const> inputs,
            BackwardFunction backward);

// Attaches make_backward(), if a gradient is needed. Returns `result`.
template <typename MakeBackward>
Tensor Differentiable(std::string_view op, Tensor result,
                      std::initializer_list<const Tensor*> inputs,
                      const MakeBackward& make_backward) {
  if (AnyNeedsGrad(inputs) && IsFloating(result.dtype())) {
    Attach(op, result, {inputs.begin(), inputs.size()}, make_backward());
  }
  return result;
}

}  // namespace cleat::internal
