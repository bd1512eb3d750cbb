#include "cleat/ops/matmul.h"

#include <algorithm>

#include "ops/call.h"

namespace cleat::ops {
namespace {

Shape Leading(const Shape& shape, int dropped) {
  return Shape(std::span(shape.begin(), shape.rank() - dropped));
}

Shape Followed(Shape shape, std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) shape.push_back(size);
  return shape;
}

// The operands of a MatMul, with vectors taken as matrices and the leading axes broadcast.
class Factors {
 public:
  Factors(std::string_view name, const ir::View& a, const ir::View& b)
      : name_(name), a_is_vector_(a.rank() == 1), b_is_vector_(b.rank() == 1) {
    Require(a.rank() >= 1 && b.rank() >= 1 &&
                a.shape[a.rank() - 1] == b.shape[std::max(b.rank() - 2, 0)],
            "{}: operands must be [..., m, k] and [..., k, n], got {} and {}", name, a.shape,
            b.shape);
    Require(a.dtype == b.dtype, "{}: operands must have one type, got {} and {}", name, a, b);
    left_ = a_is_vector_ ? a.WithAxis(0) : a;
    right_ = b_is_vector_ ? b.WithAxis(1) : b;
    for (int back = 3; back <= std::min(left_.rank(), right_.rank()); ++back) {
      const int64_t p = left_.shape[left_.rank() - back];
      const int64_t q = right_.shape[right_.rank() - back];
      Require(p == q || p == 1 || q == 1, "{}: the leading axes must broadcast, got {} and {}",
              name, a.shape, b.shape);
    }
    batch_ = ir::BroadcastShapes(name, Leading(left_.shape, 2), Leading(right_.shape, 2));
    m_ = left_.shape[left_.rank() - 2];
    n_ = right_.shape[right_.rank() - 1];
    k_ = left_.shape[left_.rank() - 1];
  }

  const ir::View& left() const { return left_; }
  const ir::View& right() const { return right_; }
  DType dtype() const { return left_.dtype; }

  // Of the result.
  Shape shape() const {
    Shape shape = batch_;
    if (!a_is_vector_) shape.push_back(m_);
    if (!b_is_vector_) shape.push_back(n_);
    return shape;
  }

  ir::View AsMatrices(const ir::View& result) const {
    const ir::View view = a_is_vector_ ? result.WithAxis(batch_.rank()) : result;
    return b_is_vector_ ? view.WithAxis(view.rank()) : view;
  }

  ir::Gemm AsGemm(const ir::View& result, double alpha = 1, double beta = 0) const {
    ir::Gemm gemm{name_,
                  left_.BroadcastTo(name_, Followed(batch_, {m_, k_})),
                  right_.BroadcastTo(name_, Followed(batch_, {k_, n_})),
                  AsMatrices(result),
                  alpha,
                  beta,
                  FloatingArithmeticOf(dtype())};
    // Against one matrix, a batch of matrices is one tall one.
    if (batch_.rank() == 0 || right_.rank() > 2) return gemm;
    const std::optional<ir::View> a = gemm.a.Reshaped({batch_.count() * m_, k_});
    const std::optional<ir::View> c = gemm.c.Reshaped({batch_.count() * m_, n_});
    if (!a || !c) return gemm;
    gemm.a = *a;
    gemm.b = right_;
    gemm.c = *c;
    return gemm;
  }

  // With a vector, each element is used once, so a reduction is as fast as memory allows.
  bool IsGemm() const {
    return IsFloating(dtype()) &&
           (!(a_is_vector_ || b_is_vector_) || batch_.rank() + 3 > Shape::kMaxRank);
  }

  ir::Op AsOp(const ir::View& result) const {
    if (IsGemm()) return {AsGemm(result)};
    Require(batch_.rank() + 3 <= Shape::kMaxRank,
            "{}: integer operands may have at most 7 axes, got {} and {}", name_, left_, right_);
    ir::Reduce sums{ir::Reduce::Kind::kSum,
                    ir::Formula(name_, ArithmeticOf(dtype()), Followed(batch_, {m_, n_, k_})),
                    AsMatrices(result)};
    const Expr row = sums.formula.Input(left_.WithAxis(left_.rank() - 1));
    static_cast<void>(row * sums.formula.Input(right_.Transposed().WithAxis(right_.rank() - 2)));
    return {std::move(sums)};
  }

 private:
  std::string_view name_;
  bool a_is_vector_;
  bool b_is_vector_;
  ir::View left_;
  ir::View right_;
  Shape batch_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
};

Factors FactorsOf(Call& call, const MatMulInputs& inputs) {
  const ir::View a = call.In("a", inputs.a);
  return {call.name(), a, call.In("b", inputs.b)};
}

ir::View AsRows(Call& call, const ir::View& x) {
  return call.Reshaped(x, {Leading(x.shape, 1).count(), x.shape[x.rank() - 1]});
}

// Stores a * b, summed over the axes along which `result` is broadcast before anything is rounded.
void StoreSummed(Call& call, const ir::View& a, const ir::View& b, const ir::View& result) {
  const Factors factors(call.name(), a, b);
  if (factors.shape() == result.shape) return call.Run({factors.AsGemm(result)});
  const ir::View each = call.New(ArithmeticFor(a.dtype), factors.shape());
  call.Run({factors.AsGemm(each)});
  call.Sum(each, result);
}

void RequireOneType(const Call& call, const ir::View& dy, const ir::View& operand) {
  Require(dy.dtype == operand.dtype, "{}: `dy` must have the operands' type, got {} and {}",
          call.name(), dy, operand);
}

}  // namespace

Shape MatMulShape(const MatMulInputs& inputs, std::string_view name) {
  return Factors(name, Given(name, "a", inputs.a), Given(name, "b", inputs.b)).shape();
}

void MatMul(const Target& target, const MatMulInputs& inputs, const View& y) {
  Call call(target, "MatMul");
  const Factors factors = FactorsOf(call, inputs);
  const ir::View result = call.Out("y", y, factors.shape());
  const bool suits = IsFloating(result.dtype) || !factors.IsGemm();
  call.Run(factors.AsOp(suits ? result : call.WrittenAs(factors.dtype(), result)));
  call.Finish();
}

void MatMul(const Target& target, const MatMulInputs& inputs, const Epilogue& epilogue) {
  Call call(target, "MatMul");
  const Factors factors = FactorsOf(call, inputs);
  const ir::View result = call.New(ArithmeticOf(factors.dtype()), factors.shape());
  call.RunWithEpilogue(factors.AsOp(result), result, epilogue);
}

void Gemm(const Target& target, const MatMulInputs& inputs, const View& c, double alpha,
          double beta) {
  Call call(target, "Gemm");
  const Factors factors = FactorsOf(call, inputs);
  call.Run({factors.AsGemm(call.Out("c", c, factors.shape()), alpha, beta)});
}

void MatMulBackward(const Target& target, const MatMulBackwardInputs& inputs,
                    const MatMulGradients& gradients) {
  Call call(target, "MatMulBackward");
  const Factors factors = FactorsOf(call, {inputs.a, inputs.b});
  const ir::View dy = factors.AsMatrices(call.FloatsIn("dy", inputs.dy, factors.shape()));
  RequireOneType(call, dy, factors.left());
  const std::optional<ir::View> da = call.GradientOut("da", gradients.da, inputs.a.shape());
  const std::optional<ir::View> db = call.GradientOut("db", gradients.db, inputs.b.shape());
  if (da) {
    StoreSummed(call, dy, factors.right().Transposed(), da->rank() == 1 ? da->WithAxis(0) : *da);
  }
  if (db && db->rank() > 2) {
    StoreSummed(call, factors.left().Transposed(), dy, *db);
  } else if (db) {
    const ir::View rows = AsRows(call, factors.left());
    StoreSummed(call, rows.Transposed(), AsRows(call, dy), db->rank() == 1 ? db->WithAxis(1) : *db);
  }
  call.Finish();
}

Shape LinearShape(const LinearInputs& inputs, std::string_view name) {
  const ir::View x = Given(name, "x", inputs.x);
  const ir::View weight = Given(name, "weight", inputs.weight);
  Require(x.rank() >= 1 && weight.rank() == 2 && x.shape[x.rank() - 1] == weight.shape[1],
          "{}: x must be [..., in] and weight [out, in], got {} and {}", name, x.shape,
          weight.shape);
  Require(IsFloating(x.dtype), "{}: operands must be floating-point, got {} and {}", name, x,
          weight);
  const ir::View bias = ToIr(inputs.bias);
  Require(
      !inputs.bias.defined() || (bias.shape == Shape{weight.shape[0]} && IsFloating(bias.dtype)),
      "{}: weight {} needs a floating-point bias of shape [{}], got {}", name, weight.shape,
      weight.shape[0], bias);
  return Followed(Leading(x.shape, 1), {weight.shape[0]});
}

void Linear(const Target& target, const LinearInputs& inputs, const View& y) {
  Call call(target, "Linear");
  const ir::View x = call.In("x", inputs.x);
  const ir::View weight = call.In("weight", inputs.weight);
  const std::optional<ir::View> bias = call.OptionalIn(inputs.bias);
  const Shape shape = LinearShape(inputs, call.name());
  const Factors factors(call.name(), x, weight.Transposed());
  call.RunWithBias(
      x.dtype, [&](const ir::View& sums) { return factors.AsOp(sums); }, bias,
      call.Out("y", y, shape));
  call.Finish();
}

void LinearBackward(const Target& target, const LinearBackwardInputs& inputs,
                    const LinearGradients& gradients) {
  Call call(target, "LinearBackward");
  const ir::View dy = call.FloatsIn("dy", inputs.dy, inputs.dy.shape());
  Require(dy.rank() >= 1, "{}: `dy` must be [..., out], got {}", call.name(), dy);
  const int64_t outputs = dy.shape[dy.rank() - 1];
  const View& sized = inputs.x.defined() ? inputs.x : inputs.weight;
  const int64_t width = sized.rank() > 0 ? sized.shape()[sized.rank() - 1] : 0;
  const Shape x_shape = Followed(Leading(dy.shape, 1), {width});
  const auto operand = [&](std::string_view role, const View& view, const Gradient& user,
                           const Shape& shape) {
    if (!view.defined() && !user.view.defined()) return ir::View{};
    const ir::View input = call.FloatsIn(role, view, shape);
    RequireOneType(call, dy, input);
    return input;
  };
  const ir::View x = operand("x", inputs.x, gradients.dweight, x_shape);
  const ir::View weight = operand("weight", inputs.weight, gradients.dx, {outputs, width});
  const auto dx = call.GradientOut("dx", gradients.dx, x_shape);
  const auto dweight = call.GradientOut("dweight", gradients.dweight, {outputs, width});
  const auto dbias = call.GradientOut("dbias", gradients.dbias, {outputs});

  if (dx) call.Run(Factors(call.name(), dy, weight).AsOp(*dx));
  if (dweight) {
    // The matmul has all of dy in hand, so it also sums the bias's gradient.
    const ir::View slopes = AsRows(call, dy).Transposed();
    ir::Gemm gemm = Factors(call.name(), slopes, AsRows(call, x)).AsGemm(*dweight);
    gemm.row_sums = dbias;
    call.Run({std::move(gemm)});
  } else if (dbias) {
    call.Sum(dy, *dbias);
  }
  call.Finish();
}

}  // namespace cleat::ops
