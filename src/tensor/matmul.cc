#include "tensor/copies.h"
#include "tensor/elementwise.h"
#include "tensor/reduction_axes.h"

namespace cleat {

using internal::Aliasing;
using internal::Differentiable;
using internal::Expr;
using internal::Gradients;
using internal::Require;
using internal::Saved;
using internal::View;
using internal::ViewOf;
using internal::WriteAs;

namespace {

// A view with another axis, of size 1, which becomes number `axis`.
View WithAxis(const View& view, int axis) {
  View result{view.block, view.dtype, view.offset, {}, {}};
  for (int i = 0; i <= view.rank(); ++i) {
    result.shape.push_back(i == axis ? 1 : view.shape[i - (i > axis ? 1 : 0)]);
    result.strides.push_back(i == axis ? 0 : view.strides[i - (i > axis ? 1 : 0)]);
  }
  return result;
}

Shape Leading(const Shape& shape, int dropped) {
  return Shape(std::span(shape.begin(), shape.rank() - dropped));
}

Shape Followed(Shape shape, std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) shape.push_back(size);
  return shape;
}

// The shapes of a MatMul, with vectors taken as matrices and the leading axes broadcast.
class Product {
 public:
  Product(std::string_view op, const Tensor& a, const Tensor& b) : op_(op), a_(a), b_(b) {
    internal::RequireSameDevice(op, a, b);
    Require(a.rank() >= 1 && b.rank() >= 1 &&
                a.shape()[a.rank() - 1] == b.shape()[std::max(b.rank() - 2, 0)],
            "{}: operands must be [..., m, k] and [..., k, n], got {} and {}", op, a.shape(),
            b.shape());
    Require(a.dtype() == b.dtype(), "{}: operands must have one type, got {} and {}", op, ViewOf(a),
            ViewOf(b));
    const Shape left = a.rank() == 1 ? Left().shape : a.shape();
    const Shape right = b.rank() == 1 ? Right().shape : b.shape();
    for (int back = 3; back <= std::min(left.rank(), right.rank()); ++back) {
      const int64_t p = left[left.rank() - back];
      const int64_t q = right[right.rank() - back];
      Require(p == q || p == 1 || q == 1, "{}: the leading axes must broadcast, got {} and {}", op,
              a.shape(), b.shape());
    }
    batch_ = internal::BroadcastShapes(op, Leading(left, 2), Leading(right, 2));
    m_ = left[left.rank() - 2];
    n_ = right[right.rank() - 1];
    k_ = left[left.rank() - 1];
  }

  View Left() const { return a_.rank() == 1 ? WithAxis(ViewOf(a_), 0) : ViewOf(a_); }
  View Right() const { return b_.rank() == 1 ? WithAxis(ViewOf(b_), 1) : ViewOf(b_); }
  Shape matrices() const { return Followed(batch_, {m_, n_}); }

  Tensor Result(const Tensor& out) const {
    Shape shape = batch_;
    if (a_.rank() > 1) shape.push_back(m_);
    if (b_.rank() > 1) shape.push_back(n_);
    return internal::ResultTensor(op_, {&a_, &b_}, shape, a_.dtype(), out);
  }

  internal::Gemm AsGemm(double alpha, double beta, const Tensor& result) const {
    internal::Gemm gemm{op_,
                        Left().BroadcastTo(op_, Followed(batch_, {m_, k_})),
                        Right().BroadcastTo(op_, Followed(batch_, {k_, n_})),
                        AsMatrices(result),
                        alpha,
                        beta,
                        internal::ArithmeticOf(internal::FloatingFor(a_.dtype()))};
    // Against one matrix, a batch of matrices is one tall one.
    if (batch_.rank() == 0 || b_.rank() > 2) return gemm;
    const std::optional<View> a = gemm.a.Reshaped({batch_.count() * m_, k_});
    const std::optional<View> c = gemm.c.Reshaped({batch_.count() * m_, n_});
    if (!a || !c) return gemm;
    gemm.a = *a;
    gemm.b = Right();
    gemm.c = *c;
    return gemm;
  }

  Tensor Run(const Tensor& result) const {
    const int rank = batch_.rank() + 3;
    const bool has_vector = a_.rank() == 1 || b_.rank() == 1;
    const bool is_floating = IsFloating(a_.dtype());
    if (is_floating && (!has_vector || rank > Shape::kMaxRank)) {
      WriteAs(op_, IsFloating(result.dtype()) ? result.dtype() : a_.dtype(), result,
              [&](const Tensor& c) { internal::EngineOf(c).Run({AsGemm(1, 0, c)}); });
      return result;
    }
    Require(rank <= Shape::kMaxRank, "{}: integer operands may have at most 7 axes, got {} and {}",
            op_, ViewOf(a_), ViewOf(b_));
    // With a vector, each element is used once, so a reduction is as fast as memory allows.
    const View left = WithAxis(Left(), Left().rank() - 1);
    const View right = WithAxis(Right().Transposed(), Right().rank() - 2);
    internal::ReductionAxes(op_, Followed(batch_, {m_, n_, k_}), rank - 1)
        .Run(internal::Reduce::Fold::kSum, Aliasing(result, AsMatrices(result)),
             internal::ArithmeticOf(a_.dtype()), {Aliasing(a_, left), Aliasing(b_, right)},
             [](auto p) { return p[0] * p[1]; });
    return result;
  }

 private:
  View AsMatrices(const Tensor& result) const {
    const View view = a_.rank() == 1 ? WithAxis(ViewOf(result), batch_.rank()) : ViewOf(result);
    return b_.rank() == 1 ? WithAxis(view, view.rank()) : view;
  }

  std::string_view op_;
  const Tensor& a_;
  const Tensor& b_;
  Shape batch_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
};

Tensor AsRows(const Tensor& x) {
  return Reshape(x, {Leading(x.shape(), 1).count(), x.shape()[x.rank() - 1]});
}

// Hands over a * b as the gradient of `input`, which as a matrix has the shape `own`.
void AddProduct(Gradients& gradients, size_t input, const Tensor& a, const Tensor& b,
                const Shape& own) {
  const Tensor destination = gradients.Destination(input);
  const Tensor matrices = Reshape(destination, own);
  const Shape shape = Product("MatMul", a, b).matrices();
  if (shape == own) {
    MatMul(a, b, matrices);
  } else {
    // Summed over the axes along which the input was broadcast, before anything is rounded.
    Shape axes;
    const int added = shape.rank() - own.rank();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis < added || own[axis - added] != shape[axis]) axes.push_back(axis);
    }
    Shape kept = shape;
    for (const int64_t axis : axes) kept[static_cast<int>(axis)] = 1;
    const Tensor each(a.device(), shape, ArithmeticFor(a.dtype()));
    Sum(MatMul(a, b, each), Kept(Axes(axes)), Reshape(destination, kept));
  }
  gradients.Add(input, destination);
}

Tensor MatMulAs(std::string_view op, const Tensor& a, const Tensor& b, const Tensor& out) {
  const Product product(op, a, b);
  return Differentiable(op, product.Run(product.Result(out)), {&a, &b}, [&] {
    return [left = Saved(op, Aliasing(a, product.Left())),
            right = Saved(op, Aliasing(b, product.Right())), a_shape = product.Left().shape,
            b_shape = product.Right().shape,
            shape = product.matrices()](const Tensor& given, Gradients& gradients) {
      const Tensor dy = Reshape(given, shape);
      if (gradients.needed(0)) AddProduct(gradients, 0, dy, Transpose(right.get()), a_shape);
      if (!gradients.needed(1)) return;
      if (b_shape.rank() > 2) return AddProduct(gradients, 1, Transpose(left.get()), dy, b_shape);
      AddProduct(gradients, 1, Transpose(AsRows(left.get())), AsRows(dy), b_shape);
    };
  });
}

void RequireVectors(std::string_view op, const Tensor& a, const Tensor& b) {
  internal::RequireSameDevice(op, a, b);
  Require(a.rank() == 1 && b.rank() == 1, "{}: operands must be vectors, got {} and {}", op,
          ViewOf(a), ViewOf(b));
}

void RequireUpdatable(std::string_view op, const Tensor& x, const Tensor& y) {
  internal::RequireSameDevice(op, x, y);
  Require(IsFloating(y.dtype()), "{}: updates only a floating-point tensor, got {}", op, ViewOf(y));
  internal::RequireOut(op, y, y.shape(), {&x});
  ViewOf(x).BroadcastTo(op, y.shape());
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b, const Tensor& out) {
  return MatMulAs("MatMul", a, b, out);
}

Tensor Dot(const Tensor& a, const Tensor& b, const Tensor& out) {
  RequireVectors("Dot", a, b);
  Require(a.shape() == b.shape(), "Dot: operands must have one length, got {} and {}", ViewOf(a),
          ViewOf(b));
  return MatMulAs("Dot", a, b, out);
}

Tensor Outer(const Tensor& a, const Tensor& b, const Tensor& out) {
  RequireVectors("Outer", a, b);
  const Tensor column = Reshape(a, {a.count(), 1});
  return internal::Binary(
      "Outer", internal::ResultType::kCommon, column, b, out, [](Expr p, Expr q) { return p * q; },
      [](Expr, Expr q, Expr dy) { return dy * q; }, [](Expr p, Expr, Expr dy) { return dy * p; });
}

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& out) {
  constexpr std::string_view kName = "Linear";
  internal::RequireSameDevice(kName, x, weight);
  Require(x.rank() >= 1 && weight.rank() == 2 && x.shape()[x.rank() - 1] == weight.shape()[1],
          "{}: x must be [..., in] and weight [out, in], got {} and {}", kName, x.shape(),
          weight.shape());
  Require(IsFloating(x.dtype()), "{}: operands must be floating-point, got {} and {}", kName,
          ViewOf(x), ViewOf(weight));
  const Tensor transposed = Transpose(weight);
  const Product product(kName, x, transposed);
  const Tensor y = product.Result(out);
  if (bias.defined()) {
    internal::RequireSameDevice(kName, x, bias);
    internal::RequireOut(kName, out, y.shape(), {&bias});
    Require(bias.shape() == Shape{weight.shape()[0]} && IsFloating(bias.dtype()),
            "{}: weight {} needs a floating-point bias of shape [{}], got {}", kName,
            weight.shape(), weight.shape()[0], ViewOf(bias));
    RequireApart(kName, ViewOf(y), ViewOf(bias));
  }
  // The product is stored before the bias is added, so in nothing narrower than its own type.
  const bool is_wide = y.dtype() == ArithmeticFor(x.dtype());
  WriteAs(kName, is_wide ? y.dtype() : x.dtype(), y, [&](const Tensor& sums) {
    product.Run(sums);
    if (!bias.defined()) return;
    const NoGradScope no_grad;
    Compute(
        kName, internal::ResultType::kCommon, sums, [](Expr p, Expr q) { return p + q; }, sums,
        bias);
  });
  return Differentiable(kName, y, {&x, &weight, &bias}, [&] {
    return [=, input = Saved(kName, x), weights = Saved(kName, weight)](const Tensor& dy,
                                                                        Gradients& gradients) {
      if (gradients.needed(0)) {
        gradients.Add(0, MatMulAs(kName, dy, weights.get(), gradients.Destination(0)));
      }
      if (!gradients.needed(1)) return gradients.Add(2, dy);
      // The product has all of dy in hand, so it also sums the bias's gradient.
      const Tensor slopes = Transpose(AsRows(dy));
      const Tensor rows = AsRows(input.get());
      const Tensor by_weight = gradients.Destination(1);
      const Tensor by_bias = gradients.needed(2) ? gradients.Destination(2) : Tensor();
      internal::Gemm gemm = Product(kName, slopes, rows).AsGemm(1, 0, by_weight);
      if (by_bias.defined()) gemm.row_sums = ViewOf(by_bias);
      internal::EngineOf(dy).Run({std::move(gemm)});
      gradients.Add(1, by_weight);
      gradients.Add(2, by_bias);
    };
  });
}

Tensor Gemm(double alpha, const Tensor& a, const Tensor& b, double beta, const Tensor& c) {
  internal::RequireDefined("Gemm", c);
  const Product product("Gemm", a, b);
  internal::EngineOf(c).Run({product.AsGemm(alpha, beta, product.Result(c))});
  return c;
}

Tensor Axpy(double alpha, const Tensor& x, const Tensor& y) {
  RequireUpdatable("Axpy", x, y);
  if (alpha == 0) return y;
  return Compute(
      "Axpy", internal::ResultType::kCommon, y, [&](Expr p, Expr q) { return q + alpha * p; }, x,
      y);
}

Tensor Scale(double alpha, const Tensor& x) {
  RequireUpdatable("Scale", x, x);
  if (alpha == 0) return Fill(x, 0);
  return Compute(
      "Scale", internal::ResultType::kCommon, x, [&](Expr p) { return alpha * p; }, x);
}

}  // namespace cleat
