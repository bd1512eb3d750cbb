#include "tensor/copies.h"
#include "tensor/elementwise.h"
#include "tensor/images.h"

namespace cleat {

using internal::Expr;
using internal::Require;
using internal::Saved;
using internal::ViewOf;

namespace {

using Finds = internal::Conv::Finds;

// A convolution from x to y, or its transpose, from y to x.
class Convolution {
 public:
  Convolution(std::string_view op, bool is_transposed, const Tensor& input, const Tensor& weight,
              const ConvOptions& options)
      : op_(op), is_transposed_(is_transposed), groups_(options.groups) {
    internal::RequireImages(op, input);
    internal::RequireSameDevice(op, input, weight);
    Require(weight.rank() == 4 && weight.dtype() == input.dtype(),
            "{}: the weight must have four axes and the type of the images, got {} and {}", op,
            ViewOf(weight), ViewOf(input));
    const Shape& shape = weight.shape();
    Require(groups_ >= 1 && shape[0] % groups_ == 0 && groups_ <= internal::kLongestImageSide,
            "{}: the groups must divide the first axis of the weight, got {} and {}", op, groups_,
            shape);
    const int64_t channels = is_transposed ? shape[0] : shape[1] * groups_;
    Require(input.shape()[1] == channels,
            "{}: weight {} in {} group{} takes {} channels, got images {}", op, shape, groups_,
            groups_ == 1 ? "" : "s", channels, input.shape());
    window_ = internal::WindowOf(op, {shape[2], shape[3]}, options.stride, options.padding,
                                 options.dilation);
  }

  const internal::Window& window() const { return window_; }

  Tensor Apply(const Tensor& input, const Tensor& weight, const Tensor& bias, const Shape& shape,
               const Tensor& out) const {
    const Tensor output = internal::ResultImages(op_, input, weight, bias, shape, out);
    if (bias.defined()) {
      Require(bias.shape() == Shape{shape[1]} && IsFloating(bias.dtype()),
              "{}: weight {} needs a floating-point bias of shape [{}], got {}", op_,
              weight.shape(), shape[1], ViewOf(bias));
    }
    // The product is stored before the bias is added, so in nothing narrower than its own type.
    const bool is_wide = output.dtype() == ArithmeticFor(input.dtype());
    internal::WriteAs(
        op_, is_wide ? output.dtype() : input.dtype(), output, [&](const Tensor& sums) {
          Run(is_transposed_ ? Finds::kX : Finds::kY, input, weight, sums);
          if (!bias.defined()) return;
          const NoGradScope no_grad;
          Compute(
              op_, internal::ResultType::kCommon, sums, [](Expr p, Expr q) { return p + q; }, sums,
              Reshape(bias, {shape[1], 1, 1}));
        });
    return internal::Differentiable(op_, output, {&input, &weight, &bias}, [&] {
      return [*this, images = Saved(op_, input), weights = Saved(op_, weight)](
                 const Tensor& dy, internal::Gradients& gradients) {
        Backward(images, weights, dy, gradients);
      };
    });
  }

 private:
  void Run(Finds finds, const Tensor& input, const Tensor& weight, const Tensor& output,
           const Tensor& channel_sums = {}) const {
    internal::Conv conv{op_,
                        finds,
                        internal::ChannelsAtEnd(is_transposed_ ? output : input),
                        internal::ChannelsAtEnd(weight),
                        internal::ChannelsAtEnd(is_transposed_ ? input : output),
                        window_,
                        groups_,
                        DType::kF32};
    conv.sums = internal::ArithmeticOf(conv.operands());
    if (channel_sums.defined()) conv.channel_sums = ViewOf(channel_sums);
    internal::EngineOf(input).Run({std::move(conv)});
  }

  void Backward(const Saved& images, const Saved& weights, const Tensor& dy,
                internal::Gradients& gradients) const {
    // The weights' product has all of dy in hand, so it also sums the bias's gradient.
    const bool sums_bias = gradients.needed(1) && gradients.needed(2) && !is_transposed_;
    if (gradients.needed(1)) {
      const Tensor by_weight = gradients.ImageDestination(1);
      const Tensor by_bias = sums_bias ? gradients.Destination(2) : Tensor();
      Run(Finds::kW, images.get(), by_weight, dy, by_bias);
      gradients.Add(1, by_weight);
      if (sums_bias) gradients.Add(2, by_bias);
    }
    if (gradients.needed(2) && !sums_bias) {
      gradients.Add(2, Sum(dy, {0, 2, 3}, gradients.Destination(2)));
    }
    if (!gradients.needed(0)) return;
    const Tensor by_input = gradients.ImageDestination(0);
    Run(is_transposed_ ? Finds::kY : Finds::kX, by_input, weights.get(), dy);
    gradients.Add(0, by_input);
  }

  std::string_view op_;
  bool is_transposed_;
  int64_t groups_;
  internal::Window window_;
};

}  // namespace

Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
              const Tensor& out) {
  constexpr std::string_view kName = "Conv2d";
  const Convolution convolution(kName, /*is_transposed=*/false, x, weight, options);
  Shape shape = internal::ShapeOfPositions(kName, x.shape(), convolution.window());
  shape[1] = weight.shape()[0];
  return convolution.Apply(x, weight, bias, shape, out);
}

Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const ConvOptions& options, Size2d output_padding, const Tensor& out) {
  constexpr std::string_view kName = "ConvTranspose2d";
  const Convolution convolution(kName, /*is_transposed=*/true, x, weight, options);
  internal::RequireImageFits(kName, internal::ChannelsAtEnd(x));
  Shape shape = {x.shape()[0], weight.shape()[1] * options.groups};
  for (const int64_t extra : {output_padding.height, output_padding.width}) {
    const internal::Sliding& sliding = convolution.window()[shape.rank() - 2];
    Require(extra >= 0 && extra < std::max(sliding.stride, sliding.dilation),
            "{}: the output padding must be less than the stride or the dilation, and not "
            "negative; got {}",
            kName, Shape{output_padding.height, output_padding.width});
    shape.push_back(sliding.Place(x.shape()[shape.rank()] - 1, sliding.taps - 1) + 1 -
                    sliding.padding + extra);
  }
  Require(shape[2] > 0 && shape[3] > 0, "{}: the padding leaves nothing of images {}, got {}",
          kName, x.shape(), shape);
  return convolution.Apply(x, weight, bias, shape, out);
}

}  // namespace cleat
