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

// A tensor kept for a backward closure.
class Saved {
 public:
  Saved(std::string_view op, const Tensor& tensor);

  // Throws if its block has been written since.
  const Tensor& get() const;

 private:
  std::string_view op_;
  Tensor tensor_;
  uint64_t version_;
};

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

  // Somewhere to write the input's gradient: a leaf's own buffer, if that has one of the types in
  // which the input is stored or computed and holds nothing yet. Saves a copy for every weight.
  virtual Tensor Destination(size_t input) = 0;
  // The same, with any strides in place of row-major ones. New images are channels-last.
  virtual Tensor ImageDestination(size_t input) = 0;

  // The input's gradient so far, or zeros, to add into in place. It takes the place of Add.
  virtual Tensor Accumulator(size_t input) = 0;

  // Ignores an input that is not needed. Sums over the axes along which the input was broadcast.
  virtual void Add(size_t input, const Tensor& gradient) = 0;

 protected:
  ~Gradients() = default;
};

using BackwardFunction = std::function<void(const Tensor& dy, Gradients& gradients)>;

// For a function of three inputs whose result is empty.
void PassZerosBack(const Tensor& dy, Gradients& gradients);

// Makes `result`, which nobody else holds yet, depend on `inputs`. Null inputs are plain numbers.
void Attach(std::string_view op, const Tensor& result, std::span<const Tensor* const> inputs,
            BackwardFunction backward);

// Attaches make_backward(), if a gradient is needed. Returns `result`.
template <typename MakeBackward>
Tensor Differentiable(std::string_view op, Tensor result,
                      std::initializer_list<const Tensor*> inputs,
                      const MakeBackward& make_backward) {
  for (const Tensor* input : inputs) {
    if (input == nullptr || !NeedsGrad(*input) || !IsFloating(result.dtype())) continue;
    Attach(op, result, {inputs.begin(), inputs.size()}, make_backward());
    break;
  }
  return result;
}

}  // namespace cleat::internal
