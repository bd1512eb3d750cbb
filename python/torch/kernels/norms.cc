// Softmax, and the norms of layers, batches and groups.
#include <torch/library.h>

#include "kernels/kernel.h"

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

Results NormaliseRows(const Call& call) {
  at::Tensor x = call.tensor(0);
  at::Tensor weight = call.tensor(2);
  at::Tensor bias = call.tensor(3);
  const int64_t first = FirstNormalised(x, call[1], {weight, bias});
  at::DimVector sizes(x.sizes().slice(0, first));
  sizes.resize(x.dim(), 1);
  at::Tensor y = NewTensor(x.sizes(), x.scalar_type());
  at::Tensor mean = NewTensor(sizes, WideType(x.scalar_type()));
  at::Tensor rstd = NewTensor(sizes, WideType(x.scalar_type()));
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
  const at::Tensor dx = call[9].toBoolList().get(0)
                            ? NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format())
                            : at::Tensor();
  const at::Tensor dweight = GradientIfAsked(call, 1, weight.defined() ? weight : mean);
  const at::Tensor dbias = GradientIfAsked(call, 2, weight.defined() ? weight : mean);
  ops::BatchNormBackward(call,
                         {call.view(0), ViewOf(x), ViewOf(weight), ViewOf(mean), ViewOf(rstd)},
                         {ViewOf(dx), ViewOf(dweight), ViewOf(dbias)}, is_training);
  return {dx, dweight, dbias};
}

// A group is a row of layer norm. The weights are by channel, so they are applied apart.
struct GroupedImages {
  GroupedImages(const Call& call, size_t first)
      : by_channel{call[first].toInt(), call[first + 1].toInt(), call[first + 2].toInt()},
        groups(call[first + 3].toInt()) {
    Need(groups > 0 && by_channel[1] % groups == 0);
  }

  // Of a packed tensor.
  ops::View Rows(const at::Tensor& x) const {
    return ViewOf(x.view({by_channel[0] * groups, by_channel[1] / groups * by_channel[2]}));
  }
  ops::View Channels(const at::Tensor& x) const { return ViewOf(x.view(SizesOf(by_channel))); }

  Shape by_channel;
  int64_t groups;
};

Results NormaliseGroups(const Call& call) {
  const GroupedImages images(call, 3);
  const at::Tensor x = call.tensor(0).contiguous();
  const ScalarType wide = WideType(x.scalar_type());
  const at::Tensor normal = NewTensor(x.sizes(), wide);
  at::Tensor mean = NewTensor({images.by_channel[0], images.groups}, wide);
  at::Tensor rstd = NewTensor(mean.sizes(), wide);
  ops::LayerNorm(call, {images.Rows(x)}, {images.Rows(normal), Flat(mean), Flat(rstd)},
                 call.real(7));
  const at::Tensor y =
      NewTensor(x.sizes(), x.scalar_type(), call.tensor(0).suggest_memory_format());
  ops::Formula formula(images.by_channel);
  ops::Expr value = formula.Input(images.Channels(normal));
  if (call.view(1).defined()) value = value * formula.Input(call.view(1).WithAxis(1));
  if (call.view(2).defined()) value = value + formula.Input(call.view(2).WithAxis(1));
  formula.Store(images.Channels(y), value);
  ops::Map(call, std::move(formula));
  const ScalarType saved = (call.tensor(1).defined() ? call.tensor(1) : x).scalar_type();
  return {y, mean.to(saved), rstd.to(saved)};
}

Results NormaliseGroupsBackward(const Call& call) {
  const GroupedImages images(call, 5);
  const auto [batch, channels, pixels] =
      std::array{images.by_channel[0], images.by_channel[1], images.by_channel[2]};
  const at::Tensor x = call.tensor(1).contiguous();
  const at::Tensor dy = call.tensor(0).reshape({batch, channels, pixels});
  at::Tensor mean = call.tensor(2).to(WideType(x.scalar_type()));
  at::Tensor rstd = call.tensor(3).to(mean.scalar_type());
  const at::Tensor weight = call.tensor(4);
  const at::Tensor dx = GradientIfAsked(call, 0, x);
  const at::Tensor by_channel = weight.defined() ? weight : x.new_empty({channels});
  const at::Tensor dweight = GradientIfAsked(call, 1, by_channel);
  const at::Tensor dbias = GradientIfAsked(call, 2, by_channel);
  if (dx.defined()) {
    const at::Tensor slopes = (weight.defined() ? dy.mul(weight.unsqueeze(1)) : dy).contiguous();
    ops::LayerNormBackward(call, {images.Rows(slopes), images.Rows(x), {}, Flat(mean), Flat(rstd)},
                           {images.Rows(dx)});
  }
  if (dweight.defined()) {
    const Shape shape{batch, images.groups, channels / images.groups, pixels};
    ops::Formula formula(shape);
    const auto each = [&](const at::Tensor& t) {
      return formula.Input(ViewOf(t.view(SizesOf(shape))));
    };
    const auto by_group = [&](const at::Tensor& t) {
      return formula.Input(ViewOf(t).WithAxis(2).WithAxis(3));
    };
    ops::Reduce(call, ops::ReduceOp::kSum, each(dy) * ((each(x) - by_group(mean)) * by_group(rstd)),
                ViewOf(dweight.view({shape[1], shape[2], 1})));
  }
  if (dbias.defined())
    ops::Reduce(call, ops::ReduceOp::kSum, ViewOf(dy), ViewOf(dbias).WithAxis(1));
  return {dx, dweight, dbias};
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
  Define({"native_group_norm"}, NormaliseGroups);
  Define({"native_group_norm_backward"}, NormaliseGroupsBackward);
}

}  // namespace
}  // namespace cleat::glue
