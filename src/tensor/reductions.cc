#include <bitset>

#include "tensor/elementwise.h"

namespace cleat {

using internal::Differentiable;
using internal::Gradients;
using internal::Reduce;
using internal::View;
using internal::ViewOf;

namespace {

// A shape, with the axes that are folded.
class Folding {
 public:
  Folding(std::string_view op, const Tensor& x, const Axes& axes) {
    internal::RequireDefined(op, x);
    shape_ = x.shape();
    if (!axes.list) folded_.set();
    for (const int64_t given : axes.list.value_or(Shape{})) {
      const int axis = internal::NormalizeAxis(op, given, x.rank());
      internal::Require(!folded_[axis], "{}: axis {} is given twice in {}", op, axis, *axes.list);
      folded_[axis] = true;
    }
  }

  Tensor Run(std::string_view op, Reduce::Fold fold, bool average, const Tensor& x, DType dtype,
             const Tensor& out) const {
    Shape order;
    Shape kept;
    for (const bool folded : {false, true}) {
      for (int axis = 0; axis < shape_.rank(); ++axis) {
        if (folded_[axis] != folded) continue;
        order.push_back(axis);
        if (!folded) kept.push_back(shape_[axis]);
      }
    }
    Tensor result = internal::ResultTensor(op, {&x}, kept, dtype, out);
    const View input = ViewOf(x).Permuted(order);
    const DType arithmetic = internal::ArithmeticFor(average ? dtype : x.dtype());
    Reduce reduce{fold, internal::Formula(op, arithmetic, input.shape), ViewOf(result), average};
    reduce.formula.Input(input);
    internal::EngineOf(x).Run({std::move(reduce)});
    return result;
  }

  // A view that repeats a result along the folded axes.
  Tensor Unfold(const Tensor& result) const {
    View view = ViewOf(result);
    view.shape = view.strides = shape_;
    for (int axis = 0, kept = 0; axis < shape_.rank(); ++axis) {
      view.strides[axis] = folded_[axis] ? 0 : result.strides()[kept++];
    }
    return internal::Aliasing(result, view);
  }

 private:
  Shape shape_;
  std::bitset<Shape::kMaxRank> folded_;
};

Tensor Extreme(std::string_view op, Reduce::Fold fold, const Tensor& x, const Axes& axes,
               const Tensor& out) {
  const Folding folding(op, x, axes);
  const Tensor y = folding.Run(op, fold, false, x, x.dtype(), out);
  return Differentiable(op, y, {&x}, [&] {
    return [=, input = internal::Saved(op, x), result = internal::Saved(op, y)](
               const Tensor& dy, Gradients& gradients) {
      const Tensor winners = Equal(input.get(), folding.Unfold(result.get()));
      gradients.Add(0, folding.Unfold(dy / Sum(winners, axes)) * winners);
    };
  });
}

}  // namespace

Tensor Sum(const Tensor& x, const Axes& axes, const Tensor& out) {
  const Folding folding("Sum", x, axes);
  const DType dtype = IsFloating(x.dtype()) ? x.dtype() : DType::kI64;
  return Differentiable(
      "Sum", folding.Run("Sum", Reduce::Fold::kSum, false, x, dtype, out), {&x}, [&] {
        return
            [=](const Tensor& dy, Gradients& gradients) { gradients.Add(0, folding.Unfold(dy)); };
      });
}

Tensor Mean(const Tensor& x, const Axes& axes, const Tensor& out) {
  const Folding folding("Mean", x, axes);
  const DType dtype = IsFloating(x.dtype()) ? x.dtype() : DType::kF32;
  const Tensor y = folding.Run("Mean", Reduce::Fold::kSum, true, x, dtype, out);
  return Differentiable("Mean", y, {&x}, [&] {
    const int64_t length = x.count() / std::max<int64_t>(y.count(), 1);
    return [=](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, folding.Unfold(dy / length));
    };
  });
}

Tensor Max(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Extreme("Max", Reduce::Fold::kMax, x, axes, out);
}

Tensor Min(const Tensor& x, const Axes& axes, const Tensor& out) {
  return Extreme("Min", Reduce::Fold::kMin, x, axes, out);
}

Tensor ArgMax(const Tensor& x, const Axes& axes, const Tensor& out) {
  const NoGradScope no_grad;
  return Folding("ArgMax", x, axes)
      .Run("ArgMax", Reduce::Fold::kArgMax, false, x, DType::kI64, out);
}

Tensor ArgMin(const Tensor& x, const Axes& axes, const Tensor& out) {
  const NoGradScope no_grad;
  return Folding("ArgMin", x, axes)
      .Run("ArgMin", Reduce::Fold::kArgMin, false, x, DType::kI64, out);
}

}  // namespace cleat
