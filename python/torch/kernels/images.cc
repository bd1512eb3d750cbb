// Convolution and pooling, over one or two axes.
#include <torch/library.h>

#include "kernels/volumes.h"

namespace cleat::glue {
namespace {

// A sequence is an image of one row.
ops::View ImagesOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  Need(tensor.dim() == 3 || tensor.dim() == 4);
  return tensor.dim() == 3 ? ViewOf(tensor).WithAxis(2) : ViewOf(tensor);
}

Size2d SizeFrom(const c10::IValue& argument, bool is_sequence = false, int64_t neutral = 0) {
  const at::DimVector sizes = argument.toDimVector();
  Need(sizes.size() == 1 || (sizes.size() == 2 && !is_sequence));
  return {is_sequence ? neutral : sizes.front(), sizes.back()};
}

// From stride, padding, dilation, transposed, output_padding and groups.
ConvOptions ConvOptionsFrom(const Call& call, size_t first, bool is_sequence) {
  return {SizeFrom(call[first], is_sequence, 1), SizeFrom(call[first + 1], is_sequence),
          SizeFrom(call[first + 2], is_sequence, 1), call[first + 5].toInt()};
}

at::MemoryFormat FormatOfConv(const at::Tensor& x, const at::Tensor& weight) {
  const at::MemoryFormat format = x.suggest_memory_format();
  return format == at::MemoryFormat::ChannelsLast ? format : weight.suggest_memory_format();
}

Results Convolve(const Call& call) {
  if (call.tensor(0).dim() == 5) return ConvolveVolumes(call);
  const at::Tensor x = call.tensor(0);
  const at::Tensor weight = call.tensor(1);
  const ops::ConvInputs inputs{ImagesOf(x), ImagesOf(weight), call.view(2)};
  Need(x.dim() == weight.dim() &&
       (!inputs.bias.defined() || inputs.bias.dtype() == inputs.x.dtype()));
  const bool is_sequence = x.dim() == 3;
  const ConvOptions options = ConvOptionsFrom(call, 3, is_sequence);
  const bool is_transposed = call[6].toBool();
  Shape shape = is_transposed
                    ? ops::ConvTranspose2dShape(inputs, options, SizeFrom(call[7], is_sequence))
                    : ops::Conv2dShape(inputs, options);
  if (is_sequence) shape = {shape[0], shape[1], shape[3]};
  const at::Tensor y = NewTensor(SizesOf(shape), x.scalar_type(), FormatOfConv(x, weight));
  if (is_transposed) {
    ops::ConvTranspose2d(call, inputs, ImagesOf(y), options);
  } else {
    ops::Conv2d(call, inputs, ImagesOf(y), options);
  }
  return {y};
}

Results ConvolveBackward(const Call& call) {
  if (call.tensor(0).dim() == 5) return ConvolveVolumesBackward(call);
  const at::Tensor dy = call.tensor(0);
  const at::Tensor x = call.tensor(1);
  const at::Tensor weight = call.tensor(2);
  const ops::ConvBackwardInputs inputs{ImagesOf(dy), ImagesOf(x), ImagesOf(weight)};
  const auto gradient = [&](size_t which, IntArrayRef sizes, at::MemoryFormat format) {
    return call[10].toBoolList().get(which) ? NewTensor(sizes, x.scalar_type(), format)
                                            : at::Tensor();
  };
  const at::Tensor dx = gradient(0, x.sizes(), FormatOfConv(x, weight));
  const at::Tensor dweight = gradient(1, weight.sizes(), weight.suggest_memory_format());
  const at::Tensor dbias = gradient(2, {dy.size(1)}, at::MemoryFormat::Contiguous);
  (call[7].toBool() ? ops::ConvTranspose2dBackward : ops::Conv2dBackward)(
      call, inputs, {ImagesOf(dx), ImagesOf(dweight), ViewOf(dbias)},
      ConvOptionsFrom(call, 4, x.dim() == 3));
  return {dx, dweight, dbias};
}

// A pooling call's images, which may lack the batch, and its kernel_size, stride and padding.
struct PoolingCall {
  PoolingCall(const Call& call, size_t first)
      : x(call.tensor(first)), size(SizeFrom(call[first + 1])) {
    Need((x.dim() == 3 || x.dim() == 4) && x.is_floating_point());
    options.stride = call[first + 2].toListRef().empty() ? size : SizeFrom(call[first + 2]);
    options.padding = SizeFrom(call[first + 3]);
  }

  static ops::View Batched(const at::Tensor& tensor) {
    return tensor.dim() == 3 ? ViewOf(tensor).WithAxis(0) : ViewOf(tensor);
  }

  at::Tensor NewPooled(ScalarType type) const {
    const Shape shape = ops::Pool2dShape(Batched(x), size, options);
    return NewTensor(SizesOf(shape).slice(4 - x.dim()), type, x.suggest_memory_format());
  }

  at::Tensor NewGradient() const {
    return NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  }

  at::Tensor x;
  Size2d size;
  PoolOptions options;
};

PoolingCall MaxPoolingCall(const Call& call, size_t first) {
  PoolingCall pooling(call, first);
  pooling.options.dilation = SizeFrom(call[first + 4]);
  pooling.options.ceil_mode = call[first + 5].toBool();
  return pooling;
}

PoolingCall AveragePoolingCall(const Call& call, size_t first) {
  PoolingCall pooling(call, first);
  pooling.options.ceil_mode = call[first + 4].toBool();
  pooling.options.counts_padding = call[first + 5].toBool();
  Need(call[first + 6].isNone());
  return pooling;
}

Results PoolLargest(const Call& call) {
  const PoolingCall pooling = MaxPoolingCall(call, 0);
  const at::Tensor y = pooling.NewPooled(pooling.x.scalar_type());
  const at::Tensor indices = pooling.NewPooled(at::kLong);
  ops::MaxPool2d(call, PoolingCall::Batched(pooling.x),
                 {.y = PoolingCall::Batched(y), .indices = PoolingCall::Batched(indices)},
                 pooling.size, pooling.options);
  return {y, indices};
}

Results PoolLargestBackward(const Call& call) {
  const PoolingCall pooling = MaxPoolingCall(call, 1);
  const at::Tensor dx = pooling.NewGradient();
  ops::MaxPool2dBackward(
      call,
      {.dy = PoolingCall::Batched(call.tensor(0)), .indices = PoolingCall::Batched(call.tensor(7))},
      PoolingCall::Batched(dx), pooling.size, pooling.options);
  return {dx};
}

Results PoolMeans(const Call& call) {
  const PoolingCall pooling = AveragePoolingCall(call, 0);
  const at::Tensor y = pooling.NewPooled(pooling.x.scalar_type());
  ops::AveragePool2d(call, PoolingCall::Batched(pooling.x), PoolingCall::Batched(y), pooling.size,
                     pooling.options);
  return {y};
}

Results PoolMeansBackward(const Call& call) {
  const PoolingCall pooling = AveragePoolingCall(call, 1);
  const at::Tensor dx = pooling.NewGradient();
  ops::AveragePool2dBackward(call, PoolingCall::Batched(call.tensor(0)), PoolingCall::Batched(dx),
                             pooling.size, pooling.options);
  return {dx};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"convolution", "_convolution"}, Convolve);
  Define({"convolution_backward"}, ConvolveBackward);
  Define({"max_pool2d_with_indices"}, PoolLargest);
  Define({"max_pool2d_with_indices_backward"}, PoolLargestBackward);
  Define({"avg_pool2d"}, PoolMeans);
  Define({"avg_pool2d_backward"}, PoolMeansBackward);
}

}  // namespace
}  // namespace cleat::glue
