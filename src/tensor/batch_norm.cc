// In each direction: a pass for the sums, a Map over the channels, and a Map over the elements,
// which a sequence fuses with its neighbours.
#include <cmath>

#include "tensor/autograd.h"
#include "tensor/images.h"

namespace cleat {

using internal::ChannelsAtEnd;
using internal::Expr;
using internal::Map;
using internal::Require;
using internal::ViewOf;

namespace {

constexpr std::string_view kName = "BatchNorm";

void Validate(const Tensor& x, const BatchNormOptions& options) {
  internal::RequireDefined(kName, x);
  Require(x.rank() >= 2 && IsFloating(x.dtype()), "{}: needs floats [batch, channels, ...], got {}",
          kName, ViewOf(x));
  const int64_t channels = x.shape()[1];
  for (const auto& [name, vector] : {std::pair{"weight", &options.weight},
                                     {"bias", &options.bias},
                                     {"running mean", &options.running_mean},
                                     {"running variance", &options.running_variance}}) {
    if (!vector->defined()) continue;
    internal::RequireSameDevice(kName, x, *vector);
    Require(vector->shape() == Shape{channels} && IsFloating(vector->dtype()),
            "{}: for {}, the {} must be {} floats, got {}", kName, x.shape(), name, channels,
            ViewOf(*vector));
  }
  for (const Tensor* running : {&options.running_mean, &options.running_variance}) {
    Require(options.training || running->defined(),
            "{}: outside training it needs a running mean and variance", kName);
    Require(!internal::NeedsGrad(*running), "{}: running statistics have no gradient", kName);
  }
  Require(!options.training || x.count() != channels || channels == 0,
          "{}: training needs more than one value in each channel, got {}", kName, x.shape());
  Require(options.epsilon >= 0 && std::isfinite(options.epsilon) && options.momentum >= 0 &&
              options.momentum <= 1,
          "{}: epsilon must be finite and not negative, and momentum in [0, 1]; got {} and {}",
          kName, options.epsilon, options.momentum);
}

// The first value of each channel.
internal::View FirstRow(const Tensor& x) {
  internal::View view = ChannelsAtEnd(x);
  while (view.rank() > 1) view = view.WithoutAxis(0);
  return view;
}

class Normalisation {
 public:
  Normalisation(const Tensor& x, const BatchNormOptions& options)
      : device_(x.device()),
        type_(internal::ArithmeticOf(x.dtype())),
        channels_(x.shape()[1]),
        rows_(static_cast<double>(x.count()) / static_cast<double>(channels_)),
        uses_batch_(options.training && x.count() > 0),
        mean_(NewVector()),
        rest_of_mean_(uses_batch_ ? NewVector() : Tensor()),
        inverse_deviation_(NewVector()),
        scale_(NewVector()) {}

  void Forward(const Tensor& x, const BatchNormOptions& options, const Tensor& y) const {
    if (x.count() == 0) return;
    const Tensor variance = uses_batch_ ? NewVector() : options.running_variance;
    const Tensor shift = uses_batch_ ? NewVector() : options.bias;
    if (uses_batch_) {
      Run({internal::ChannelSums{kName, ChannelsAtEnd(x), ViewOf(rest_of_mean_),
                                 ViewOf(variance)}});
    }
    Map each = NewMap({channels_});
    const Expr spread = Load(each, variance);
    const Expr inverse = 1 / Sqrt(spread + options.epsilon);
    const Expr scale = options.weight.defined() ? inverse * Load(each, options.weight) : inverse;
    each.Store(ViewOf(inverse_deviation_), inverse);
    each.Store(ViewOf(scale_), scale);
    if (uses_batch_) {
      const Expr origin = each.formula.Input(FirstRow(x));
      const Expr offset = Load(each, rest_of_mean_);
      const Expr mean = origin + offset;
      const Expr rest = offset - (mean - origin);
      const Expr excess = rest * scale;
      each.Store(ViewOf(mean_), mean);
      each.Store(ViewOf(rest_of_mean_), rest);
      each.Store(ViewOf(shift),
                 options.bias.defined() ? Load(each, options.bias) - excess : -excess);
      const auto follow = [&](const Tensor& running, Expr sample) {
        if (!running.defined()) return;
        const Expr kept = Load(each, running) * (1 - options.momentum);
        each.Store(ViewOf(running), kept + sample * options.momentum);
      };
      follow(options.running_mean, mean);
      follow(options.running_variance, spread * (rows_ / (rows_ - 1)));
    } else {
      each.Store(ViewOf(mean_), Load(each, options.running_mean));
    }
    each.Prune();
    Run({std::move(each)});

    Map all = NewMap(ChannelsAtEnd(x).shape);
    const Expr deviation = Deviation(all, x);
    const Expr scaled = deviation * Load(all, scale_);
    all.Store(ChannelsAtEnd(y), shift.defined() ? scaled + Load(all, shift) : scaled);
    Run({std::move(all)});
  }

  void Backward(const Tensor& x, const Tensor& dy, internal::Gradients& gradients) const {
    // What x's gradient loses because it moves the batch's mean, and its variance.
    const Tensor by_mean = NewVector();
    const Tensor by_variance = NewVector();
    if (x.count() == 0) return internal::PassZerosBack(dy, gradients);
    if (uses_batch_ || gradients.needed(1) || gradients.needed(2)) {
      SumSlopes(x, dy, by_mean, by_variance, gradients);
    }
    if (!gradients.needed(0)) return;
    const Tensor dx = gradients.ImageDestination(0);
    Map all = NewMap(ChannelsAtEnd(x).shape);
    Expr slope = all.formula.Input(ChannelsAtEnd(dy));
    if (uses_batch_) {
      const Expr centred = slope - Load(all, by_mean);
      const Expr deviation = Deviation(all, x);
      slope = centred - deviation * Load(all, by_variance);
    }
    all.Store(ChannelsAtEnd(dx), slope * Load(all, scale_));
    Run({std::move(all)});
    gradients.Add(0, dx);
  }

 private:
  void SumSlopes(const Tensor& x, const Tensor& dy, const Tensor& by_mean,
                 const Tensor& by_variance, internal::Gradients& gradients) const {
    const Tensor sums = NewVector();
    const Tensor products = NewVector();
    Run({internal::ChannelSums{kName,
                               ChannelsAtEnd(x),
                               ViewOf(sums),
                               ViewOf(products),
                               {{ChannelsAtEnd(dy), ViewOf(mean_)}}}});
    Map each = NewMap({channels_});
    const Expr by_bias = Load(each, sums);
    const Expr inverse = Load(each, inverse_deviation_);
    const Expr rest = uses_batch_ ? Load(each, rest_of_mean_) : each.formula.Constant(0);
    const Expr product = Load(each, products);
    const Expr by_weight = (product - rest * by_bias) * inverse;
    const Expr by_spread = by_weight * inverse / rows_;
    const Expr by_middle = by_bias / rows_;
    each.Store(ViewOf(by_mean), by_middle - rest * by_spread);
    each.Store(ViewOf(by_variance), by_spread);
    std::array<Tensor, 3> found;
    for (const size_t input : {1, 2}) {
      if (!gradients.needed(input)) continue;
      found[input] = gradients.Destination(input);
      // One tensor may be both.
      if (found[1].defined() && input == 2 && MayOverlap(ViewOf(found[1]), ViewOf(found[2]))) {
        found[2] = NewVector();
      }
      each.Store(ViewOf(found[input]), input == 1 ? by_weight : by_bias);
    }
    Run({std::move(each)});
    for (const size_t input : {1, 2}) gradients.Add(input, found[input]);
  }

  Tensor NewVector() const { return {device_, {channels_}, type_}; }
  Map NewMap(const Shape& domain) const { return {internal::Formula(kName, type_, domain)}; }
  static Expr Load(Map& map, const Tensor& vector) { return map.formula.Input(ViewOf(vector)); }
  void Run(internal::Op op) const { internal::Engine::Of(*device_).Run(std::move(op)); }

  Expr Deviation(Map& map, const Tensor& x) const {
    const Expr value = map.formula.Input(ChannelsAtEnd(x));
    return value - Load(map, mean_);
  }

  std::shared_ptr<Device> device_;
  DType type_;
  int64_t channels_;
  double rows_;
  bool uses_batch_;
  Tensor mean_;
  // What rounding the batch's mean lost, which matters beside a small spread. The channels' other
  // numbers make up for it, so the Maps over the elements never see it.
  Tensor rest_of_mean_;
  Tensor inverse_deviation_;
  Tensor scale_;
};

}  // namespace

Tensor BatchNorm(const Tensor& x, const BatchNormOptions& options, const Tensor& out) {
  Validate(x, options);
  const Tensor y = internal::ResultImages(kName, x, options.weight, options.bias, x.shape(), out);
  if (!AreIdentical(ViewOf(y), ViewOf(x))) RequireApart(kName, ViewOf(y), ViewOf(x));
  const Normalisation normalisation(x, options);
  normalisation.Forward(x, options, y);
  return internal::Differentiable(kName, y, {&x, &options.weight, &options.bias}, [&] {
    return
        [=, input = internal::Saved(kName, x)](const Tensor& dy, internal::Gradients& gradients) {
          normalisation.Backward(input.get(), dy, gradients);
        };
  });
}

}  // namespace cleat
