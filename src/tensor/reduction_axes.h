// Builds reductions from formulas.
#pragma once

#include <bitset>
#include <functional>

#include "cleat/ops/reduce.h"
#include "tensor/tensor_impl.h"

namespace cleat::internal {

// A shape, with the axes that are reduced.
class ReductionAxes {
 public:
  ReductionAxes(std::string_view op, const Shape& shape, const Axes& axes);
  ReductionAxes(std::string_view op, const Tensor& x, const Axes& axes);

  // How many elements go into each result.
  int64_t length() const;

  // `out`, checked, or else a new tensor for the result.
  Tensor Result(std::initializer_list<const Tensor*> operands, DType dtype,
                const Tensor& out) const;

  // What to reduce, from the operands in order. By default, the first.
  using Term = std::function<Expr(std::span<const Expr>)>;

  // Computes in `arithmetic` on at most three operands that broadcast to the shape. Returns
  // `result`.
  Tensor Run(ops::ReduceOp reduction, const Tensor& result, DType arithmetic,
             std::initializer_list<Tensor> operands, const Term& term = nullptr,
             int64_t correction = 0) const;

  // The same into a new tensor of the type `arithmetic`.
  Tensor New(ops::ReduceOp reduction, DType arithmetic, std::initializer_list<Tensor> operands,
             const Term& term) const;

  // A result as the ops take it, with the reduced axes kept.
  ops::View WithKeptAxes(const Tensor& result) const;

  // A view that repeats a result along the reduced axes.
  Tensor Broadcast(const Tensor& result) const;

  // A view of `x` that repeats, along the reduced axes, the first element on them.
  Tensor Firsts(const Tensor& x) const;

 private:
  std::string_view op_;
  Shape shape_;
  std::bitset<Shape::kMaxRank> reduced_;
  bool keeps_axes_;
};

}  // namespace cleat::internal
