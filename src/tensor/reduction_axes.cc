#include "tensor/reduction_axes.h"

#include <absl/container/inlined_vector.h>

#include "tensor/copies.h"

namespace cleat::internal {
namespace {

const Shape& ShapeOf(std::string_view op, const Tensor& x) {
  RequireDefined(op, x);
  return x.shape();
}

}  // namespace

ReductionAxes::ReductionAxes(std::string_view op, const Shape& shape, const Axes& axes)
    : op_(op), shape_(shape), keeps_axes_(axes.kept) {
  if (!axes.list) folded_.set();
  for (const int64_t given : axes.list.value_or(Shape{})) {
    const int axis = NormalizeAxis(op, given, shape.rank());
    Require(!folded_[axis], "{}: axis {} is given twice in {}", op, axis, *axes.list);
    folded_[axis] = true;
  }
}

ReductionAxes::ReductionAxes(std::string_view op, const Tensor& x, const Axes& axes)
    : ReductionAxes(op, ShapeOf(op, x), axes) {}

int64_t ReductionAxes::length() const {
  int64_t product = 1;
  for (int axis = 0; axis < shape_.rank(); ++axis) product *= folded_[axis] ? shape_[axis] : 1;
  return product;
}

Tensor ReductionAxes::Result(std::initializer_list<const Tensor*> operands, DType dtype,
                             const Tensor& out) const {
  Shape shape;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (!folded_[axis] || keeps_axes_) shape.push_back(folded_[axis] ? 1 : shape_[axis]);
  }
  return ResultTensor(op_, operands, shape, dtype, out);
}

View ReductionAxes::WithoutKeptAxes(View result) const {
  for (int axis = shape_.rank() - 1; keeps_axes_ && axis >= 0; --axis) {
    if (folded_[axis]) result = result.WithoutAxis(axis);
  }
  return result;
}

Tensor ReductionAxes::Run(Reduce::Fold fold, const Tensor& result, DType arithmetic,
                          std::initializer_list<Tensor> operands, const Term& term,
                          int64_t divisor) const {
  Shape order;
  Shape domain;
  for (const bool folded : {false, true}) {
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (folded_[axis] != folded) continue;
      order.push_back(axis);
      domain.push_back(shape_[axis]);
    }
  }
  Reduce reduce{fold, Formula(op_, arithmetic, domain), WithoutKeptAxes(ViewOf(result)), divisor};
  std::vector<Tensor> packed;
  absl::InlinedVector<Expr, 4> loaded;
  for (const Tensor& operand : operands) {
    // Backends want a kept axis and a folded one, and only packed axes are sure to merge.
    const bool is_crowded = shape_.rank() == Shape::kMaxRank && (folded_.all() || folded_.none()) &&
                            !ViewOf(operand).IsPacked();
    if (is_crowded) {
      RunCopy(op_, packed.emplace_back(operand.device(), operand.shape(), operand.dtype()),
              operand);
    }
    const View& view = ViewOf(is_crowded ? packed.back() : operand);
    loaded.push_back(reduce.formula.Input(view.BroadcastTo(op_, shape_).Permuted(order)));
  }
  if (term) term(loaded);
  EngineOf(result).Run({std::move(reduce)});
  return result;
}

Tensor ReductionAxes::Sum(DType arithmetic, std::initializer_list<Tensor> operands,
                          const Term& term, int64_t divisor) const {
  return Run(Reduce::Fold::kSum, Result({operands.begin()}, arithmetic, {}), arithmetic, operands,
             term, divisor);
}

Tensor ReductionAxes::Broadcast(const Tensor& result) const {
  const View folded = WithoutKeptAxes(ViewOf(result));
  View view = folded;
  view.shape = view.strides = shape_;
  for (int axis = 0, kept = 0; axis < shape_.rank(); ++axis) {
    view.strides[axis] = folded_[axis] ? 0 : folded.strides[kept++];
  }
  return Aliasing(result, view);
}

Tensor ReductionAxes::Firsts(const Tensor& x) const {
  View view = ViewOf(x);
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (folded_[axis]) view.strides[axis] = 0;
  }
  return Aliasing(x, view);
}

}  // namespace cleat::internal
