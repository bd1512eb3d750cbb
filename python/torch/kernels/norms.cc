// Softmax, and the norms of layers, batches and groups.
#include <ATen/ops/linalg_vector_norm.h>
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

OpKernel SoftmaxBy(decltype(ops::Softmax)* softmax) {
  return [softmax](const Call& call) -> Results {
    const at::Tensor x = call.tensor(0);
    Need(x.is_floating_point());
    const at::Tensor y = call.Result(x.sizes(), call[2].toBool() ? at::kFloat : x.scalar_type());
    softmax(call, ViewOf(x).WithAxis(x.dim()), ViewOf(y).WithAxis(x.dim()), call.axis(1, x));
    return {y};
  };
}

OpKernel SoftmaxBackwardBy(decltype(ops::SoftmaxBackward)* backward) {
  return [backward](const Call& call) -> Results {
    const at::Tensor dy = call.tensor(0);
    const at::Tensor dx = call.Result(dy.sizes(), call[3].toScalarType());
    const int rank = static_cast<int>(dy.dim());
    backward(call, {ViewOf(dy).WithAxis(rank), call.view(1).WithAxis(rank)},
             ViewOf(dx).WithAxis(rank), call.axis(2, dy));
    return {dx};
  };
}

ops::View Flat(at::Tensor& tensor) {
  return tensor.defined() ? MatrixOf(tensor, 0).Selected(0, 0) : ops::View();
}

// The first of the axes that layer norm normalises.
int64_t FirstNormalised(const at::Tensor& x, const c10::IValue& argument,
                        std::initializer_list<at::Tensor> parameters) {
  const at::DimVector sizes = argument.toDimVector();
  const int64_t first = x.dim() - std::ssize(sizes);
  Need(!sizes.empty() && first >= 0 && x.sizes().slice(first).equals(sizes));
  for (const at::Tensor& each : parameters) Need(!each.defined() || each.sizes().equals(sizes));
  return first;
}

// A gradient like `model`, if the mask at the end of the call's arguments asks for it.
at::Tensor GradientIfAsked(const Call& call, size_t which, const at::Tensor& model) {
  if (!call[call.size() - 1].toBoolList().get(which)) return {};
  Need(model.defined());
  return NewTensor(model.sizes(), model.scalar_type());
}

at::Tensor GradientOfImages(const Call& call, const at::Tensor& x) {
  return call[9].toBoolList().get(0)
             ? NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format())
             : at::Tensor();
}

// One number for each row of x, whose axes from `first` on are normalised.
at::Tensor NewStatistic(const at::Tensor& x, int64_t first) {
  at::DimVector sizes(x.sizes().slice(0, first));
  sizes.resize(x.dim(), 1);
  return NewTensor(sizes, WideType(x.scalar_type()));
}

Results NormaliseRows(const Call& call) {
  at::Tensor x = call.tensor(0);
  at::Tensor weight = call.tensor(2);
  at::Tensor bias = call.tensor(3);
  const int64_t first = FirstNormalised(x, call[1], {weight, bias});
  at::Tensor y = NewTensor(x.sizes(), x.scalar_type());
  at::Tensor mean = NewStatistic(x, first);
  at::Tensor rstd = NewStatistic(x, first);
  ops::LayerNorm(call, {MatrixOf(x, first), Flat(weight), Flat(bias)},
                 {MatrixOf(y, first), Flat(mean), Flat(rstd)}, call.real(4));
  return {y, mean, rstd};
}

Results NormaliseRowsBackward(const Call& call) {
  at::Tensor dy = call.tensor(0);
  at::Tensor x = call.tensor(1);
  at::Tensor mean = call.tensor(3);
  at::Tensor rstd = call.tensor(4);
  at::Tensor weight = call.tensor(5);
  const int64_t first = FirstNormalised(x, call[2], {weight});
  at::Tensor dx = GradientIfAsked(call, 0, x);
  at::Tensor dweight = GradientIfAsked(call, 1, weight);
  at::Tensor dbias = GradientIfAsked(call, 2, call.tensor(6));
  ops::LayerNormBackward(
      call, {MatrixOf(dy, first), MatrixOf(x, first), Flat(weight), Flat(mean), Flat(rstd)},
      {dx.defined() ? MatrixOf(dx, first) : ops::View(), Flat(dweight), Flat(dbias)});
  return {dx, dweight, dbias};
}

Results NormaliseByRms(const Call& call) {
  at::Tensor x = call.tensor(0);
  at::Tensor weight = call.tensor(2);
  const int64_t first = FirstNormalised(x, call[1], {weight});
  at::Tensor y = NewTensor(x.sizes(), x.scalar_type());
  at::Tensor rstd = NewStatistic(x, first);
  const double epsilon =
      call[3].toOptional<double>().value_or(x.scalar_type() == at::kDouble ? 0x1p-52 : 0x1p-23);
  ops::RmsNorm(call, {MatrixOf(x, first), Flat(weight)},
               {.y = MatrixOf(y, first), .rstd = Flat(rstd)}, epsilon);
  return {y, rstd};
}

Results NormaliseByRmsBackward(const Call& call) {
  at::Tensor dy = call.tensor(0);
  at::Tensor x = call.tensor(1);
  at::Tensor rstd = call.tensor(3);
  at::Tensor weight = call.tensor(4);
  const int64_t first = FirstNormalised(x, call[2], {weight});
  at::Tensor dx = GradientIfAsked(call, 0, x);
  at::Tensor dweight = GradientIfAsked(call, 1, weight);
  ops::RmsNormBackward(call,
                       {.dy = MatrixOf(dy, first),
                        .x = MatrixOf(x, first),
                        .weight = Flat(weight),
                        .rstd = Flat(rstd)},
                       {dx.defined() ? MatrixOf(dx, first) : ops::View(), Flat(dweight)});
  return {dx, dweight};
}

Results NormaliseChannels(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(x.dim() >= 2);
  const at::Tensor y = NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  const at::Tensor mean = NewTensor({x.size(1)}, WideType(x.scalar_type()));
  const at::Tensor rstd = NewTensor({x.size(1)}, WideType(x.scalar_type()));
  ops::BatchNorm(call, {ViewOf(x), call.view(1), call.view(2), call.view(3), call.view(4)},
                 {ViewOf(y), ViewOf(mean), ViewOf(rstd)},
                 {call[5].toBool(), call.real(6), call.real(7)});
  return {y, mean, rstd};
}

Results NormaliseChannelsBackward(const Call& call) {
  const at::Tensor x = call.tensor(1);
  const at::Tensor weight = call.tensor(2);
  const bool is_training = call[7].toBool();
  const ScalarType wide = WideType(x.scalar_type());
  const at::Tensor mean = call.tensor(is_training ? 5 : 3);
  const at::Tensor rstd =
      is_training ? call.tensor(6) : call.tensor(4).to(wide).add(call.real(8)).rsqrt();
  const at::Tensor dx = GradientOfImages(call, x);
  const at::Tensor dweight = GradientIfAsked(call, 1, weight.defined() ? weight : mean);
  const at::Tensor dbias = GradientIfAsked(call, 2, weight.defined() ? weight : mean);
  ops::BatchNormBackward(call,
                         {call.view(0), ViewOf(x), ViewOf(weight), ViewOf(mean), ViewOf(rstd)},
                         {ViewOf(dx), ViewOf(dweight), ViewOf(dbias)}, is_training);
  return {dx, dweight, dbias};
}

Results NormaliseGroups(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor y = NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  const ScalarType saved = (call.tensor(1).defined() ? call.tensor(1) : x).scalar_type();
  const at::Tensor mean = NewTensor({call[3].toInt(), call[6].toInt()}, saved);
  const at::Tensor rstd = NewTensor(mean.sizes(), saved);
  ops::GroupNorm(call, {ViewOf(x), call.view(1), call.view(2)},
                 {ViewOf(y), ViewOf(mean), ViewOf(rstd)}, call[6].toInt(), call.real(7));
  return {y, mean, rstd};
}

Results NormaliseGroupsBackward(const Call& call) {
  const at::Tensor x = call.tensor(1);
  const at::Tensor weight = call.tensor(4);
  const at::Tensor dx = GradientOfImages(call, x);
  const at::Tensor by_channel = weight.defined() ? weight : x.new_empty({call[6].toInt()});
  const at::Tensor dweight = GradientIfAsked(call, 1, by_channel);
  const at::Tensor dbias = GradientIfAsked(call, 2, by_channel);
  ops::GroupNormBackward(call,
                         {call.view(0), ViewOf(x), ViewOf(weight), call.view(2), call.view(3)},
                         {ViewOf(dx), ViewOf(dweight), ViewOf(dbias)}, call[8].toInt());
  return {dx, dweight, dbias};
}

// The norm of each slice along one axis, which it keeps.
at::Tensor NormsOfSlices(const at::Tensor& x, int axis, const at::Scalar& order) {
  at::DimVector sizes(x.dim(), 1);
  sizes[axis] = x.size(axis);
  const at::Tensor rows = x.movedim(axis, 0).reshape({x.size(axis), -1});
  return at::linalg_vector_norm(rows, order, IntArrayRef{1}, false, WideType(x.scalar_type()))
      .view(sizes);
}

Results NormaliseWeights(const Call& call) {
  const at::Tensor v = call.tensor(0);
  Need(v.numel() > 0 && v.dim() > 0 && v.is_floating_point());
  const at::Tensor norms = NormsOfSlices(v, call.axis(2, v), 2);
  return {v.mul(call.tensor(1).div(norms)).to(v.scalar_type()), norms};
}

Results NormaliseWeightsBackward(const Call& call) {
  const at::Tensor norms = call.tensor(3);
  const at::Tensor direction = call.tensor(1).div(norms);
  const at::Tensor dlength = call.tensor(0).mul(direction).sum_to_size(norms.sizes());
  const at::Tensor dv =
      call.tensor(0).addcmul(direction, dlength, -1).mul_(call.tensor(2).div(norms));
  return {dv.to(call.tensor(1).scalar_type()), dlength.to(call.tensor(2).scalar_type())};
}

Results LimitNorms(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(x.dim() > 1 && x.numel() > 0 && x.is_floating_point() && call.real(1) > 0 &&
       call.real(3) >= 0);
  const at::Tensor factors = NormsOfSlices(x, call.axis(2, x), call[1].toScalar());
  Transform(call, factors, factors, [&](Expr norm) {
    return Select(IsLess(call.real(3), norm), call.real(3) / (norm + 1e-7), 1);
  });
  return {call.Result(x.sizes(), x.scalar_type()).copy_(x.mul(factors))};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"_softmax", "_softmax.out"}, SoftmaxBy(ops::Softmax));
  Define({"_log_softmax", "_log_softmax.out"}, SoftmaxBy(ops::LogSoftmax));
  Define({"_softmax_backward_data", "_softmax_backward_data.out"},
         SoftmaxBackwardBy(ops::SoftmaxBackward));
  Define({"_log_softmax_backward_data", "_log_softmax_backward_data.out"},
         SoftmaxBackwardBy(ops::LogSoftmaxBackward));
  Define({"native_layer_norm"}, NormaliseRows);
  Define({"native_layer_norm_backward"}, NormaliseRowsBackward);
  Define({"native_batch_norm", "_native_batch_norm_legit"}, NormaliseChannels);
  Define({"native_batch_norm_backward"}, NormaliseChannelsBackward);
  Define({"_fused_rms_norm"}, NormaliseByRms);
  Define({"_fused_rms_norm_backward"}, NormaliseByRmsBackward);
  Define({"_weight_norm_interface"}, NormaliseWeights);
  Define({"_weight_norm_interface_backward"}, NormaliseWeightsBackward);
  Define({"renorm.out"}, LimitNorms);
  Define({"native_group_norm"}, NormaliseGroups);
  Define({"native_group_norm_backward"}, NormaliseGroupsBackward);
}

}  // namespace
}  // namespace cleat::glue
