#include "cleat/ops/norm.h"

#include <cmath>

#include "ops/call.h"

namespace cleat::ops {
namespace {

// x as a matrix, with the checks of what goes with its rows and its columns.
class Rows {
 public:
  Rows(Call& call, const View& x) : call_(call), x_(call.In("x", x)) {
    Require(x_.rank() >= 1 && IsFloating(x_.dtype),
            "{}: needs floats with at least one axis, got {}", call.name(), x_);
  }

  int64_t length() const { return x_.shape[x_.rank() - 1]; }
  int64_t count() const { return leading().count(); }
  Shape matrix() const { return {count(), length()}; }
  DType arithmetic() const { return ArithmeticOf(x_.dtype); }
  ir::View Input() const { return Adjacent(x_, matrix()); }

  std::optional<ir::View> Parameter(std::string_view role, const View& view) const {
    const std::optional<ir::View> vector = call_.OptionalIn(view);
    Require(!vector || (vector->shape == Shape{length()} && IsFloating(vector->dtype)),
            "{}: for {}, the {} must be {} floats, got {}", call_.name(), x_.shape, role, length(),
            ToIr(view));
    return vector;
  }

  // The one of a statistic's possible shapes that `view` has, or else the usual one.
  Shape StatisticShape(const View& view) const {
    Shape kept = x_.shape;
    kept[kept.rank() - 1] = 1;
    return view.shape() == kept || view.shape() == Shape{count()} ? view.shape() : leading();
  }

  // The same values, with the elements of the last axis adjacent.
  ir::View Adjacent(const ir::View& view, const Shape& shape) const {
    const ir::View reshaped = call_.Reshaped(view, shape);
    if (reshaped.strides[shape.rank() - 1] == 1) return reshaped;
    return *call_.PackedAs(view.dtype, reshaped).Reshaped(shape);
  }

 private:
  Shape leading() const { return x_.WithoutAxis(x_.rank() - 1).shape; }

  Call& call_;
  ir::View x_;
};

void RequireNoMean(const Call& call, const View& mean) {
  Require(!mean.defined(), "{}: has no mean, so leave that out", call.name());
}

void Forward(Call call, bool centres, const NormInputs& inputs, const NormOutputs& outputs,
             double epsilon) {
  const Rows rows(call, inputs.x);
  const std::optional<ir::View> weight = rows.Parameter("weight", inputs.weight);
  const std::optional<ir::View> bias = rows.Parameter("bias", inputs.bias);
  Require(epsilon >= 0 && std::isfinite(epsilon),
          "{}: epsilon must be finite and not negative, got {}", call.name(), epsilon);
  if (!centres) RequireNoMean(call, outputs.mean);
  const ir::View y = call.FloatsOut("y", outputs.y, inputs.x.shape());
  const auto statistic = [&](std::string_view role, const View& view) {
    if (!view.defined()) return call.New(rows.arithmetic(), {rows.count()});
    const ir::View output =
        call.FloatsOut(role, view, rows.StatisticShape(view), /*interleaves=*/true);
    return *call.WrittenPackedAs(rows.arithmetic(), output).Reshaped({rows.count()});
  };
  const auto mean = centres ? std::optional(statistic("mean", outputs.mean)) : std::nullopt;
  const ir::View rstd = statistic("rstd", outputs.rstd);

  if (y.count() == 0) {
    if (outputs.mean.defined()) call.Fill(*mean, NAN);
    if (outputs.rstd.defined()) call.Fill(rstd, NAN);
    return call.Finish();
  }
  ir::Map epilogue = call.NewMap(rows.arithmetic(), rows.matrix());
  Expr value = epilogue.formula.Append({ir::Primitive::kAccumulator, rows.arithmetic()});
  if (weight) value = value * epilogue.formula.Input(*weight);
  if (bias) value = value + epilogue.formula.Input(*bias);
  epilogue.Store(call.WrittenReshaped(y, rows.matrix()), value);
  call.Run({ir::Norm{call.name(), epsilon, rows.Input(), mean, rstd, std::move(epilogue)}});
  call.Finish();
}

void Backward(Call call, bool centres, const NormBackwardInputs& inputs,
              const NormGradients& gradients) {
  const Rows rows(call, inputs.x);
  const Shape& shape = inputs.x.shape();
  const ir::View dy = call.FloatsIn("dy", inputs.dy, shape);
  std::optional<ir::View> weight = rows.Parameter("weight", inputs.weight);
  if (!centres) RequireNoMean(call, inputs.mean);
  std::optional<ir::View> mean;
  if (centres) mean = call.FloatsIn("mean", inputs.mean, rows.StatisticShape(inputs.mean));
  const ir::View rstd = call.FloatsIn("rstd", inputs.rstd, rows.StatisticShape(inputs.rstd));
  const auto dx = call.GradientOut("dx", gradients.dx, shape);
  const auto dweight = call.GradientOut("dweight", gradients.dweight, {rows.length()});
  const auto dbias = call.GradientOut("dbias", gradients.dbias, {rows.length()});
  if (!dx && !dweight && !dbias) return;

  if (dy.count() == 0) {
    if (dweight) call.Fill(*dweight, 0);
    if (dbias) call.Fill(*dbias, 0);
    return call.Finish();
  }
  const auto as_vector = [&](const ir::View& statistic) {
    return *call.PackedAs(rows.arithmetic(), statistic).Reshaped({rows.count()});
  };
  if (mean) mean = as_vector(*mean);
  if (weight) weight = rows.Adjacent(*weight, weight->shape);
  const ir::View result =
      dx ? call.WrittenReshaped(*dx, rows.matrix()) : call.New(inputs.x.dtype(), rows.matrix());
  call.Run(
      {ir::Norm{call.name(), 0, rows.Input(), mean, as_vector(rstd),
                StoringAccumulator(call.name(), rows.arithmetic(), result),
                ir::Norm::Gradient{rows.Adjacent(dy, rows.matrix()), weight, dweight, dbias}}});
  call.Finish();
}

}  // namespace

void LayerNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
               double epsilon) {
  Forward({target, "LayerNorm"}, /*centres=*/true, inputs, outputs, epsilon);
}

void RmsNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
             double epsilon) {
  Forward({target, "RmsNorm"}, /*centres=*/false, inputs, outputs, epsilon);
}

void LayerNormBackward(const Target& target, const NormBackwardInputs& inputs,
                       const NormGradients& gradients) {
  Backward({target, "LayerNormBackward"}, /*centres=*/true, inputs, gradients);
}

void RmsNormBackward(const Target& target, const NormBackwardInputs& inputs,
                     const NormGradients& gradients) {
  Backward({target, "RmsNormBackward"}, /*centres=*/false, inputs, gradients);
}

}  // namespace cleat::ops
