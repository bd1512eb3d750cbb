// Builds reductions from formulas.
#pragma once

#include <bitset>
#include <functional>

#include "tensor/tensor_impl.h"

namespace cleat::internal {

// A shape, with the axes that are folded.
class ReductionAxes {
 public:
  ReductionAxes(std::string_view op, const Shape& shape, const Axes& axes);
  ReductionAxes(std::string_view op, const Tensor& x, const Axes& axes);

  // How many elements go into each result.
  int64_t length() const;

  // `out`, checked, or else a new tensor for the result.
  Tensor Result(std::initializer_list<const Tensor*> operands, DType dtype,
                const Tensor& out) const;

  // What to fold, from the operands in order. By default, the first.
  using Term = std::function<Expr(std::span<const Expr>)>;

  // Computes in `arithmetic` on operands that broadcast to the shape. Returns `result`.
  Tensor Run(Reduce::Fold fold, const Tensor& result, DType arithmetic,
             std::initializer_list<Tensor> operands, const Term& term = nullptr,
             int64_t divisor = 1) const;

  // A new tensor of the type `arithmetic` with such a sum.
  Tensor Sum(DType arithmetic, std::initializer_list<Tensor> operands, const Term& term = nullptr,
             int64_t divisor = 1) const;

  // A view that repeats a result along the folded axes.
  Tensor Broadcast(const Tensor& result) const;

  // A view of `x` that repeats, along the folded axes, the first element on them.
  Tensor Firsts(const Tensor& x) const;

 private:
  View WithoutKeptAxes(View result) const;

  std::string_view op_;
  Shape shape_;
  std::bitset<Shape::kMaxRank> folded_;
  bool keeps_axes_;
};

}  // namespace cleat::internal
