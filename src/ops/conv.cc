#include "cleat/ops/conv.h"

#include <algorithm>

#include "ops/window.h"

namespace cleat::ops {
namespace {

using Finds = ir::Conv::Finds;

// A convolution from the ir's x to its y, or the transpose, from y to x.
class Convolution {
 public:
  Convolution(std::string_view name, bool is_transposed, const View& x, const View& weight,
              const ConvOptions& options)
      : name_(name),
        is_transposed_(is_transposed),
        input_(Given(name, "x", x)),
        weight_(Given(name, "weight", weight)),
        groups_(options.groups) {
    RequireImages(name, input_);
    Require(weight_.rank() == 4 && weight_.dtype == input_.dtype,
            "{}: the weight must have four axes and the type of the images, got {} and {}", name,
            weight_, input_);
    const Shape& shape = weight_.shape;
    Require(groups_ >= 1 && shape[0] % groups_ == 0 && groups_ <= ir::kLongestImageSide,
            "{}: the groups must divide the first axis of the weight, got {} and {}", name, groups_,
            shape);
    const int64_t channels = is_transposed ? shape[0] : shape[1] * groups_;
    Require(input_.shape[1] == channels,
            "{}: weight {} in {} group{} takes {} channels, got images {}", name, shape, groups_,
            groups_ == 1 ? "" : "s", channels, input_.shape);
    window_ =
        WindowOf(name, {shape[2], shape[3]}, options.stride, options.padding, options.dilation);
  }

  Shape OutputShape(Size2d output_padding) const {
    if (!is_transposed_) {
      Shape shape = ShapeOfPositions(name_, input_.shape, window_);
      shape[1] = weight_.shape[0];
      return shape;
    }
    RequireImageFits(name_, ChannelsAtEnd(input_));
    Shape shape = {input_.shape[0], weight_.shape[1] * groups_};
    for (const int64_t extra : {output_padding.height, output_padding.width}) {
      const ir::Sliding& sliding = window_[shape.rank() - 2];
      Require(extra >= 0 && extra < std::max(sliding.stride, sliding.dilation),
              "{}: the output padding must be less than the stride or the dilation, and not "
              "negative; got {}",
              name_, Shape{output_padding.height, output_padding.width});
      shape.push_back(UnpaddedSide(shape.rank()) + extra);
    }
    Require(shape[2] > 0 && shape[3] > 0, "{}: the padding leaves nothing of images {}, got {}",
            name_, input_.shape, shape);
    return shape;
  }

  // The shape that `output` should have, with the output padding that comes nearest to it.
  Shape ShapeFor(const View& output) const {
    if (!is_transposed_ || output.rank() != 4) return OutputShape(0);
    RequireImageFits(name_, ChannelsAtEnd(input_));
    const auto extra = [&](int axis) {
      const ir::Sliding& sliding = window_[axis - 2];
      return std::clamp<int64_t>(output.shape()[axis] - UnpaddedSide(axis), 0,
                                 std::max(sliding.stride, sliding.dilation) - 1);
    };
    return OutputShape({extra(2), extra(3)});
  }

  void Forward(Call& call, const ConvInputs& inputs, const View& y) const {
    const Shape shape = ShapeFor(y);
    const std::optional<ir::View> bias = TakeInputs(call, inputs, shape);
    call.RunWithBias(
        input_.dtype, [&](const ir::View& sums) { return ir::Op{ForwardOp(sums)}; }, bias,
        call.Out("y", y, shape));
    call.Finish();
  }

  void Forward(Call& call, const ConvInputs& inputs, const Epilogue& epilogue) const {
    Require(static_cast<bool>(epilogue), "{}: the epilogue is empty", name_);
    const Shape shape = OutputShape(0);
    const std::optional<ir::View> bias = TakeInputs(call, inputs, shape);
    ir::View result = call.New(ArithmeticOf(input_.dtype), shape);
    result.strides = ChannelsLastStrides(shape);
    call.RunWithEpilogue({ForwardOp(result)}, result, [&](Formula& formula, Expr sums) {
      if (bias) sums = sums + MapOf(formula).formula.Input(*bias, ArithmeticOf(bias->dtype));
      epilogue(formula, sums);
    });
  }

  void Backward(Call& call, const ConvBackwardInputs& inputs,
                const ConvGradients& gradients) const {
    call.In("x", inputs.x);
    call.In("weight", inputs.weight);
    const ir::View dy = call.FloatsIn("dy", inputs.dy, ShapeFor(inputs.dy));
    Require(dy.dtype == input_.dtype, "{}: `dy` must have the operands' type, got {} and {}", name_,
            dy, input_);
    const auto dx = call.GradientOut("dx", gradients.dx, input_.shape);
    const auto dweight = call.GradientOut("dweight", gradients.dweight, weight_.shape);
    const auto dbias = call.GradientOut("dbias", gradients.dbias, {dy.shape[1]});

    // The weights' matmul has all of dy in hand, so it also sums the bias's gradient.
    const bool sums_bias = dweight && !is_transposed_;
    if (dweight) {
      ir::Conv conv = Finding(Finds::kW, input_, *dweight, dy);
      if (sums_bias) conv.channel_sums = dbias;
      call.Run({std::move(conv)});
    }
    if (dbias && !sums_bias) call.Sum(dy, OverPixels(*dbias));
    if (dx) call.Run({Finding(is_transposed_ ? Finds::kY : Finds::kX, *dx, weight_, dy)});
    call.Finish();
  }

 private:
  static ir::View OverPixels(const ir::View& vector) { return vector.WithAxis(1).WithAxis(2); }

  int64_t UnpaddedSide(int axis) const {
    const ir::Sliding& sliding = window_[axis - 2];
    return sliding.Place(input_.shape[axis] - 1, sliding.taps - 1) + 1 - sliding.padding;
  }

  // Returns the bias.
  std::optional<ir::View> TakeInputs(Call& call, const ConvInputs& inputs,
                                     const Shape& shape) const {
    call.In("x", inputs.x);
    call.In("weight", inputs.weight);
    const std::optional<ir::View> bias = call.OptionalIn(inputs.bias);
    if (!bias) return std::nullopt;
    Require(bias->shape == Shape{shape[1]} && IsFloating(bias->dtype),
            "{}: weight {} needs a floating-point bias of shape [{}], got {}", name_, weight_.shape,
            shape[1], *bias);
    return OverPixels(*bias);
  }

  ir::Conv ForwardOp(const ir::View& output) const {
    return Finding(is_transposed_ ? Finds::kX : Finds::kY, input_, weight_, output);
  }

  ir::Conv Finding(Finds finds, const ir::View& input, const ir::View& weight,
                   const ir::View& output) const {
    return {name_,
            finds,
            ChannelsAtEnd(is_transposed_ ? output : input),
            ChannelsAtEnd(weight),
            ChannelsAtEnd(is_transposed_ ? input : output),
            window_,
            groups_,
            ArithmeticOf(input_.dtype)};
  }

  std::string_view name_;
  bool is_transposed_;
  ir::View input_;
  ir::View weight_;
  int64_t groups_;
  ir::Window window_;
};

}  // namespace

Shape Conv2dShape(const ConvInputs& inputs, const ConvOptions& options, std::string_view name) {
  return Convolution(name, /*is_transposed=*/false, inputs.x, inputs.weight, options)
      .OutputShape(0);
}

void Conv2d(const Target& target, const ConvInputs& inputs, const View& y,
            const ConvOptions& options) {
  Call call(target, "Conv2d");
  Convolution(call.name(), /*is_transposed=*/false, inputs.x, inputs.weight, options)
      .Forward(call, inputs, y);
}

void Conv2d(const Target& target, const ConvInputs& inputs, const Epilogue& epilogue,
            const ConvOptions& options) {
  Call call(target, "Conv2d");
  Convolution(call.name(), /*is_transposed=*/false, inputs.x, inputs.weight, options)
      .Forward(call, inputs, epilogue);
}

void Conv2dBackward(const Target& target, const ConvBackwardInputs& inputs,
                    const ConvGradients& gradients, const ConvOptions& options) {
  Call call(target, "Conv2dBackward");
  Convolution(call.name(), /*is_transposed=*/false, inputs.x, inputs.weight, options)
      .Backward(call, inputs, gradients);
}

Shape ConvTranspose2dShape(const ConvInputs& inputs, const ConvOptions& options,
                           Size2d output_padding, std::string_view name) {
  return Convolution(name, /*is_transposed=*/true, inputs.x, inputs.weight, options)
      .OutputShape(output_padding);
}

void ConvTranspose2d(const Target& target, const ConvInputs& inputs, const View& y,
                     const ConvOptions& options) {
  Call call(target, "ConvTranspose2d");
  Convolution(call.name(), /*is_transposed=*/true, inputs.x, inputs.weight, options)
      .Forward(call, inputs, y);
}

void ConvTranspose2dBackward(const Target& target, const ConvBackwardInputs& inputs,
                             const ConvGradients& gradients, const ConvOptions& options) {
  Call call(target, "ConvTranspose2dBackward");
  Convolution(call.name(), /*is_transposed=*/true, inputs.x, inputs.weight, options)
      .Backward(call, inputs, gradients);
}

}  // namespace cleat::ops
