// Sums go over each channel's pixels first, which suits channels that lie first and last alike.
#include "cleat/ops/group_norm.h"

#include <cmath>

#include "ops/call.h"

namespace cleat::ops {
namespace {

// Everything as [batch, groups, channels of a group, pixels], or broadcast to that.
class Groups {
 public:
  Groups(Call& call, const View& x, int64_t groups)
      : call_(call), given_(call.FloatsIn("x", x, x.shape())) {
    Require(x.rank() >= 2 && groups >= 1 && x.shape()[1] % groups == 0,
            "{}: needs [batch, channels, ...] and groups that divide the channels, got {} and {}",
            call.name(), x.shape(), groups);
    shape_ = {x.shape()[0], groups, x.shape()[1] / groups,
              Shape(std::span(x.shape().begin() + 2, x.shape().end())).count()};
  }

  const Shape& shape() const { return shape_; }
  DType arithmetic() const { return ArithmeticOf(given_.dtype); }
  int64_t group_size() const { return shape_[2] * shape_[3]; }
  Shape channels() const { return {given_.shape[1]}; }
  Shape statistics() const { return {shape_[0], shape_[1]}; }

  ir::View Elements() const { return call_.Reshaped(given_, shape_); }
  ir::View ByChannel(const ir::View& vector) const {
    return *vector.Reshaped({1, shape_[1], shape_[2], 1});
  }
  static ir::View ByGroup(const ir::View& matrix) { return matrix.WithAxis(2).WithAxis(3); }

  std::optional<ir::View> ParameterIn(std::string_view role, const View& view) const {
    if (!view.defined()) return std::nullopt;
    return ByChannel(call_.FloatsIn(role, view, channels()));
  }

  ir::Formula NewFormula() const { return {call_.name(), arithmetic(), shape_}; }

  ir::View SumOverPixels(Expr terms) const {
    const ir::View sums = call_.New(arithmetic(), {shape_[0], shape_[1], shape_[2], 1});
    call_.Reduce(ir::Reduce::Kind::kSum, terms, sums);
    return sums;
  }

  // From sums over pixels.
  ir::View MeanOverGroup(const ir::View& sums, const std::optional<ir::View>& weight = {}) const {
    const ir::View means = ByGroup(call_.New(arithmetic(), statistics()));
    ir::Formula formula(call_.name(), arithmetic(), sums.shape);
    const Expr sum = formula.Input(sums);
    call_.Reduce(ir::Reduce::Kind::kSum, weight ? sum * formula.Input(*weight) : sum, means,
                 group_size());
    return means;
  }

 private:
  Call& call_;
  ir::View given_;
  Shape shape_;
};

Expr Centred(ir::Formula& formula, const ir::View& x, const ir::View& mean) {
  const Expr value = formula.Input(x);
  return value - formula.Input(mean);
}

}  // namespace

void GroupNorm(const Target& target, const NormInputs& inputs, const NormOutputs& outputs,
               int64_t groups, double epsilon) {
  Call call(target, "GroupNorm");
  const Groups grouped(call, inputs.x, groups);
  Require(epsilon >= 0 && std::isfinite(epsilon),
          "{}: epsilon must be finite and not negative, got {}", call.name(), epsilon);
  const auto weight = grouped.ParameterIn("weight", inputs.weight);
  const auto bias = grouped.ParameterIn("bias", inputs.bias);
  const ir::View y =
      call.WrittenReshaped(call.FloatsOut("y", outputs.y, inputs.x.shape()), grouped.shape());
  const auto statistic = [&](std::string_view role, const View& view) {
    return view.defined()
               ? std::optional(Groups::ByGroup(call.FloatsOut(role, view, grouped.statistics())))
               : std::nullopt;
  };
  const auto saved_mean = statistic("mean", outputs.mean);
  const auto saved_rstd = statistic("rstd", outputs.rstd);

  const ir::View x = grouped.Elements();
  ir::Formula values = grouped.NewFormula();
  const ir::View mean = grouped.MeanOverGroup(grouped.SumOverPixels(values.Input(x)));
  ir::Formula squares = grouped.NewFormula();
  const Expr deviation = Centred(squares, x, mean);
  const ir::View rstd = grouped.MeanOverGroup(grouped.SumOverPixels(deviation * deviation));
  ir::Map each = call.NewMap(grouped.arithmetic(), rstd.shape);
  const Expr inverse = 1 / Sqrt(each.formula.Input(rstd) + epsilon);
  each.Store(rstd, inverse);
  if (saved_rstd) each.Store(*saved_rstd, inverse);
  if (saved_mean) each.Store(*saved_mean, each.formula.Input(mean));
  call.Run({std::move(each)});

  ir::Map all{grouped.NewFormula()};
  Expr value = Centred(all.formula, x, mean);
  value = value * all.formula.Input(rstd);
  if (weight) value = value * all.formula.Input(*weight);
  all.Store(y, bias ? value + all.formula.Input(*bias) : value);
  call.Run({std::move(all)});
  call.Finish();
}

void GroupNormBackward(const Target& target, const NormBackwardInputs& inputs,
                       const NormGradients& gradients, int64_t groups) {
  Call call(target, "GroupNormBackward");
  const Groups grouped(call, inputs.x, groups);
  const ir::View given = call.FloatsIn("dy", inputs.dy, inputs.x.shape());
  const auto weight = grouped.ParameterIn("weight", inputs.weight);
  const ir::View mean = Groups::ByGroup(call.FloatsIn("mean", inputs.mean, grouped.statistics()));
  const ir::View rstd = Groups::ByGroup(call.FloatsIn("rstd", inputs.rstd, grouped.statistics()));
  const auto dx = call.GradientOut("dx", gradients.dx, inputs.x.shape());
  const auto dweight = call.GradientOut("dweight", gradients.dweight, grouped.channels());
  const auto dbias = call.GradientOut("dbias", gradients.dbias, grouped.channels());
  if (!dx && !dweight && !dbias) return;

  const ir::View x = grouped.Elements();
  const ir::View dy = call.Reshaped(given, grouped.shape());
  const auto normal = [&](ir::Formula& formula) {
    const Expr deviation = Centred(formula, x, mean);
    return deviation * formula.Input(rstd);
  };
  ir::Formula slopes = grouped.NewFormula();
  const ir::View by_bias = grouped.SumOverPixels(slopes.Input(dy));
  ir::Formula products = grouped.NewFormula();
  const Expr factor = normal(products);
  const ir::View by_weight = grouped.SumOverPixels(factor * products.Input(dy));
  if (dbias) call.Sum(by_bias, grouped.ByChannel(*dbias));
  if (dweight) call.Sum(by_weight, grouped.ByChannel(*dweight));
  if (dx) {
    ir::Map all{grouped.NewFormula()};
    Expr slope = all.formula.Input(dy);
    if (weight) slope = slope * all.formula.Input(*weight);
    slope = slope - all.formula.Input(grouped.MeanOverGroup(by_bias, weight));
    const Expr by_variance = all.formula.Input(grouped.MeanOverGroup(by_weight, weight));
    slope = slope - normal(all.formula) * by_variance;
    all.Store(call.WrittenReshaped(*dx, grouped.shape()), slope * all.formula.Input(rstd));
    call.Run({std::move(all)});
  }
  call.Finish();
}

}  // namespace cleat::ops
