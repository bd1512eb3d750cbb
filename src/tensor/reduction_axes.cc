#include "tensor/reduction_axes.h"

#include <algorithm>
#include <array>

namespace cleat::internal {
namespace {

const Shape& ShapeOf(std::string_view op, const Tensor& x) {
  RequireDefined(op, x);
  return x.shape();
}

}  // namespace

ReductionAxes::ReductionAxes(std::string_view op, const Shape& shape, const Axes& axes)
    : op_(op), shape_(shape), keeps_axes_(axes.kept) {
  if (!axes.list) reduced_.set();
  for (const int64_t given : axes.list.value_or(Shape{})) {
    const int axis = NormalizeAxis(op, given, shape.rank());
    Require(!reduced_[axis], "{}: axis {} is given twice in {}", op, axis, *axes.list);
    reduced_[axis] = true;
  }
}

ReductionAxes::ReductionAxes(std::string_view op, const Tensor& x, const Axes& axes)
    : ReductionAxes(op, ShapeOf(op, x), axes) {}

int64_t ReductionAxes::length() const {
  int64_t product = 1;
  for (int axis = 0; axis < shape_.rank(); ++axis) product *= reduced_[axis] ? shape_[axis] : 1;
  return product;
}

Tensor ReductionAxes::Result(std::initializer_list<const Tensor*> operands, DType dtype,
                             const Tensor& out) const {
  Shape shape;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (!reduced_[axis] || keeps_axes_) shape.push_back(reduced_[axis] ? 1 : shape_[axis]);
  }
  return ResultTensor(op_, operands, shape, dtype, out);
}

ops::View ReductionAxes::WithKeptAxes(const Tensor& result) const {
  ops::View view = result.view();
  for (int axis = 0; !keeps_axes_ && axis < shape_.rank(); ++axis) {
    if (reduced_[axis]) view = view.WithAxis(axis);
  }
  return view;
}

Tensor ReductionAxes::Run(ops::ReduceOp reduction, const Tensor& result, DType arithmetic,
                          std::initializer_list<Tensor> operands, const Term& term,
                          int64_t correction) const {
  ops::Formula formula(shape_);
  std::array<Expr, 3> loaded;
  size_t count = 0;
  for (const Tensor& operand : operands)
    loaded.at(count++) = formula.Input(operand.view(), arithmetic);
  ops::Reduce({result.device(), op_}, reduction, term ? term(loaded) : loaded[0],
              WithKeptAxes(result), correction);
  return result;
}

Tensor ReductionAxes::New(ops::ReduceOp reduction, DType arithmetic,
                          std::initializer_list<Tensor> operands, const Term& term) const {
  return Run(reduction, Result({operands.begin()}, arithmetic, {}), arithmetic, operands, term);
}

Tensor ReductionAxes::Broadcast(const Tensor& result) const {
  return Aliasing(result, WithKeptAxes(result).BroadcastTo(shape_));
}

Tensor ReductionAxes::Firsts(const Tensor& x) const {
  ops::View view = x.view();
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (reduced_[axis]) view = view.Sliced(axis, 0, std::min<int64_t>(shape_[axis], 1));
  }
  return Aliasing(x, view.BroadcastTo(shape_));
}

}  // namespace cleat::internal
