// In each direction: a pass for the sums, a Map over the channels, and a Map over the elements,
// which a sequence fuses with its neighbours.
#include "cleat/ops/batch_norm.h"

#include <cmath>

#include "ops/window.h"

namespace cleat::ops {
namespace {

using Optional = std::optional<ir::View>;

// x with its channels last, and the vectors that go with them.
class Channels {
 public:
  Channels(Call& call, const View& x) : call_(call), given_(call.In("x", x)) {
    Require(given_.rank() >= 2 && IsFloating(given_.dtype),
            "{}: needs floats [batch, channels, ...], got {}", call.name(), given_);
    x_ = ChannelsAtEnd(given_);
  }

  const ir::View& x() const { return x_; }
  Shape shape() const { return {given_.shape[1]}; }
  double rows() const { return static_cast<double>(x_.count()) / static_cast<double>(shape()[0]); }

  void RequireVector(std::string_view role, const View& view) const {
    Require(!view.defined() || (view.shape() == shape() && IsFloating(view.dtype())),
            "{}: for {}, the {} must be {} floats, got {}", call_.name(), given_.shape, role,
            shape()[0], ToIr(view));
  }

  Optional In(std::string_view role, const View& view) const {
    RequireVector(role, view);
    return call_.OptionalIn(view);
  }

  Optional Out(std::string_view role, const View& view) const {
    RequireVector(role, view);
    return view.defined() ? Optional(call_.Out(role, view, shape())) : std::nullopt;
  }

  DType arithmetic() const { return ArithmeticOf(x_.dtype); }
  ir::View NewVector() const { return call_.New(arithmetic(), shape()); }
  ir::Map MapOverChannels() const { return call_.NewMap(arithmetic(), shape()); }
  ir::Map MapOverElements() const { return call_.NewMap(arithmetic(), x_.shape); }

  // The first value of each channel.
  ir::View FirstRow() const {
    ir::View view = x_;
    while (view.rank() > 1) view = view.WithoutAxis(0);
    return view;
  }

  Expr Deviation(ir::Map& map, const ir::View& mean) const {
    const Expr value = map.formula.Input(x_);
    return value - map.formula.Input(mean);
  }

 private:
  Call& call_;
  ir::View given_;
  ir::View x_;
};

Expr Load(ir::Map& map, const ir::View& vector) { return map.formula.Input(vector); }

}  // namespace

void BatchNorm(const Target& target, const BatchNormInputs& inputs, const BatchNormOutputs& outputs,
               const BatchNormOptions& options) {
  Call call(target, "BatchNorm");
  const Channels channels(call, inputs.x);
  const bool training = options.training;
  const double momentum = options.momentum;
  const Optional weight = channels.In("weight", inputs.weight);
  const Optional bias = channels.In("bias", inputs.bias);
  const auto running = [&](std::string_view role, const View& view) {
    Require(training || view.defined(), "{}: outside training it needs a running mean and variance",
            call.name());
    return training ? channels.Out(role, view) : channels.In(role, view);
  };
  const Optional running_mean = running("running mean", inputs.running_mean);
  const Optional running_variance = running("running variance", inputs.running_variance);
  Require(!training || channels.rows() != 1,
          "{}: training needs more than one value in each channel, got {}", call.name(),
          inputs.x.shape());
  Require(options.epsilon >= 0 && std::isfinite(options.epsilon) && momentum >= 0 && momentum <= 1,
          "{}: epsilon must be finite and not negative, and momentum in [0, 1]; got {} and {}",
          call.name(), options.epsilon, momentum);
  const ir::View y = call.Out("y", outputs.y, inputs.x.shape(), {.may_be = &inputs.x});
  const Optional given_mean = channels.Out("mean", outputs.mean);
  const Optional rstd = channels.Out("rstd", outputs.rstd);
  const Optional mean_error = channels.Out("mean_error", outputs.mean_error);
  const Optional given_scale = channels.Out("scale", outputs.scale);
  if (y.count() == 0) {
    for (const Optional& statistic : {given_mean, rstd, mean_error, given_scale}) {
      if (statistic) call.Fill(*statistic, NAN);
    }
    return;
  }

  const auto read_again = [&](const Optional& output) {
    return output ? call.WrittenAs(channels.arithmetic(), *output) : channels.NewVector();
  };
  const ir::View mean = read_again(given_mean);
  const ir::View offset = channels.NewVector();
  const ir::View variance = training ? channels.NewVector() : *running_variance;
  const ir::View scale = read_again(given_scale);
  const Optional shift = training ? channels.NewVector() : bias;
  if (training) call.Run({ir::ChannelSums{call.name(), channels.x(), offset, variance}});

  ir::Map each = channels.MapOverChannels();
  const Expr spread = Load(each, variance);
  const Expr inverse = 1 / Sqrt(spread + options.epsilon);
  const Expr factor = weight ? inverse * Load(each, *weight) : inverse;
  if (rstd) each.Store(*rstd, inverse);
  each.Store(scale, factor);
  if (training) {
    const Expr origin = Load(each, channels.FirstRow());
    const Expr from_origin = Load(each, offset);
    const Expr middle = origin + from_origin;
    // The shift makes up for what rounding the mean lost, so the elements' Map never sees that.
    const Expr error = from_origin - (middle - origin);
    const Expr excess = error * factor;
    each.Store(mean, middle);
    if (mean_error) each.Store(*mean_error, error);
    each.Store(*shift, bias ? Load(each, *bias) - excess : -excess);
    const auto follow = [&](const ir::View& average, Expr sample) {
      const Expr kept = Load(each, average) * (1 - momentum);
      each.Store(average, kept + sample * momentum);
    };
    if (running_mean) follow(*running_mean, middle);
    if (running_variance) {
      follow(*running_variance, spread * (channels.rows() / (channels.rows() - 1)));
    }
  } else {
    each.Store(mean, Load(each, *running_mean));
    if (mean_error) each.Store(*mean_error, spread.Constant(0));
  }
  call.Run({std::move(each)});

  ir::Map all = channels.MapOverElements();
  const Expr deviation = channels.Deviation(all, mean);
  const Expr scaled = deviation * Load(all, scale);
  all.Store(ChannelsAtEnd(y), shift ? scaled + Load(all, *shift) : scaled);
  call.Run({std::move(all)});
  call.Finish();
}

void BatchNormBackward(const Target& target, const BatchNormBackwardInputs& inputs,
                       const BatchNormGradients& gradients, bool training) {
  Call call(target, "BatchNormBackward");
  const Channels channels(call, inputs.x);
  const ir::View dy = ChannelsAtEnd(call.FloatsIn("dy", inputs.dy, inputs.x.shape()));
  const Optional weight = channels.In("weight", inputs.weight);
  const ir::View given_mean = call.FloatsIn("mean", inputs.mean, channels.shape());
  const ir::View rstd = call.FloatsIn("rstd", inputs.rstd, channels.shape());
  const Optional mean_error = channels.In("mean_error", inputs.mean_error);
  const Optional given_scale = channels.In("scale", inputs.scale);
  Require(!weight || !given_scale, "{}: takes `weight` or `scale`, not both", call.name());
  const Optional dx = call.GradientOut("dx", gradients.dx, inputs.x.shape());
  const Optional dweight = call.GradientOut("dweight", gradients.dweight, channels.shape());
  const Optional dbias = call.GradientOut("dbias", gradients.dbias, channels.shape());
  if (!dx && !dweight && !dbias) return;
  if (dy.count() == 0) {
    if (dweight) call.Fill(*dweight, 0);
    if (dbias) call.Fill(*dbias, 0);
    return call.Finish();
  }

  const ir::View mean = call.PackedAs(channels.arithmetic(), given_mean);
  const ir::View scale = given_scale ? *given_scale : channels.NewVector();
  // What x's gradient loses because it moves the batch's mean, and its variance.
  const ir::View by_mean = channels.NewVector();
  const ir::View by_variance = channels.NewVector();
  ir::Map each = channels.MapOverChannels();
  const Expr inverse = Load(each, rstd);
  if (dx && !given_scale) each.Store(scale, weight ? inverse * Load(each, *weight) : inverse);
  if (training || dweight || dbias) {
    const ir::View sums = channels.NewVector();
    const ir::View products = channels.NewVector();
    call.Run({ir::ChannelSums{call.name(), channels.x(), sums, products, {{dy, mean}}}});
    const Expr by_bias = Load(each, sums);
    const Expr error = mean_error ? Load(each, *mean_error) : inverse.Constant(0);
    const Expr product = Load(each, products);
    const Expr by_weight = (product - error * by_bias) * inverse;
    const Expr by_spread = by_weight * inverse / channels.rows();
    const Expr by_middle = by_bias / channels.rows();
    each.Store(by_mean, by_middle - error * by_spread);
    each.Store(by_variance, by_spread);
    if (dweight) each.Store(*dweight, by_weight);
    if (dbias) each.Store(*dbias, by_bias);
  }
  if (!each.outputs.empty()) call.Run({std::move(each)});
  if (!dx) return call.Finish();

  ir::Map all = channels.MapOverElements();
  Expr slope = Load(all, dy);
  if (training) {
    const Expr centred = slope - Load(all, by_mean);
    const Expr deviation = channels.Deviation(all, mean);
    slope = centred - deviation * Load(all, by_variance);
  }
  all.Store(ChannelsAtEnd(*dx), slope * Load(all, scale));
  call.Run({std::move(all)});
  call.Finish();
}

}  // namespace cleat::ops
