#include "kernels/volumes.h"

#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/avg_pool2d_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

at::DimVector ThreeSizes(const c10::IValue& argument) {
  at::DimVector sizes = argument.toDimVector();
  Need(sizes.size() == 1 || sizes.size() == 3);
  sizes.resize(3, int64_t{sizes[0]});
  return sizes;
}

// [batch, channels, depth, ...] as the images [batch * depth, channels, ...], and back.
at::Tensor AsSlices(const at::Tensor& volumes) { return volumes.transpose(1, 2).flatten(0, 1); }
at::Tensor AsVolumes(const at::Tensor& slices, int64_t batch) {
  return slices.unflatten(0, {batch, -1}).transpose(1, 2).contiguous();
}

// The taps in depth become further channels, of a convolution of images.
struct DepthTaps {
  // From stride, padding, dilation, transposed, output_padding and groups.
  DepthTaps(const Call& call, size_t first, const at::Tensor& x, const at::Tensor& weight)
      : stride(ThreeSizes(call[first])),
        padding(ThreeSizes(call[first + 1])),
        dilation(ThreeSizes(call[first + 2])),
        extra(ThreeSizes(call[first + 4])),
        is_transposed(call[first + 3].toBool()),
        groups(call[first + 5].toInt()) {
    Need(weight.dim() == 5 && x.numel() > 0 && weight.numel() > 0 && stride[0] > 0 &&
         padding[0] >= 0 && dilation[0] > 0);
    taps = weight.size(2);
  }

  int64_t span() const { return (taps - 1) * dilation[0] + 1; }

  // For each position of the window and each tap, the padded depth that it covers.
  at::Tensor Places(int64_t depth) const {
    Need(depth > 0 && depth + 2 * padding[0] >= span());
    return Positions(depth + 2 * padding[0])
        .unfold(0, span(), stride[0])
        .slice(1, 0, span(), dilation[0])
        .flatten();
  }

  at::Tensor Unfold(const at::Tensor& volumes, int64_t positions = INT64_MAX) const {
    const at::Tensor padded = at::constant_pad_nd(volumes, {0, 0, 0, 0, padding[0], padding[0]});
    const at::Tensor windows = padded.index_select(2, Places(volumes.size(2)))
                                   .unflatten(2, {-1, taps})
                                   .slice(2, 0, positions);
    return AsSlices(windows).flatten(1, 2);
  }

  at::Tensor Fold(const at::Tensor& images, int64_t batch, int64_t depth) const {
    const at::Tensor windows = AsVolumes(images.unflatten(1, {-1, taps}), batch).flatten(2, 3);
    at::DimVector sizes(windows.sizes());
    sizes[2] = depth + 2 * padding[0];
    return windows.new_zeros(sizes)
        .index_add_(2, Places(depth).slice(0, 0, windows.size(2)), windows)
        .narrow(2, padding[0], depth)
        .contiguous();
  }

  static IntArrayRef OfImages(IntArrayRef sizes) { return sizes.slice(1); }

  at::DimVector stride;
  at::DimVector padding;
  at::DimVector dilation;
  at::DimVector extra;
  bool is_transposed;
  int64_t groups;
  int64_t taps;
};

// A mean over a box is one over its height and width, and then one over its depth.
Results PoolMeansOfVolumes(const Call& call, bool is_backward) {
  const size_t first = is_backward ? 1 : 0;
  const at::Tensor x = call.tensor(first);
  const at::DimVector size = ThreeSizes(call[first + 1]);
  const at::DimVector stride =
      call[first + 2].toListRef().empty() ? size : ThreeSizes(call[first + 2]);
  const at::DimVector padding = ThreeSizes(call[first + 3]);
  const bool ceils = call[first + 4].toBool();
  const bool counts_padding = call[first + 5].toBool();
  Need((x.dim() == 4 || x.dim() == 5) && x.is_floating_point() && x.numel() > 0 &&
       call[first + 6].isNone());
  const auto pool = [&](const at::Tensor& input, bool in_depth, const at::Tensor& dy = {}) {
    const auto part = [&](const at::DimVector& all, int64_t neutral) {
      return in_depth ? at::DimVector{all[0], neutral} : at::DimVector{all[1], all[2]};
    };
    return dy.defined()
               ? at::avg_pool2d_backward(dy, input, part(size, 1), part(stride, 1),
                                         part(padding, 0), ceils, counts_padding, std::nullopt)
               : at::avg_pool2d(input, part(size, 1), part(stride, 1), part(padding, 0), ceils,
                                counts_padding);
  };
  const ScalarType wide = WideType(x.scalar_type());
  const at::Tensor planes = x.flatten(0, -4).to(wide);
  const at::Tensor pooled = pool(planes, /*in_depth=*/false);
  if (is_backward) {
    const at::Tensor slopes = pool(pooled.flatten(2), /*in_depth=*/true,
                                   call.tensor(0).flatten(0, -4).flatten(2).to(wide));
    return {pool(planes, /*in_depth=*/false, slopes.reshape(pooled.sizes()))
                .reshape(x.sizes())
                .to(x.scalar_type())};
  }
  const at::Tensor y =
      pool(pooled.flatten(2), /*in_depth=*/true).unflatten(2, pooled.sizes().slice(2));
  return {y.unflatten(0, x.sizes().slice(0, x.dim() - 3)).to(x.scalar_type())};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"avg_pool3d"},
         [](const Call& call) { return PoolMeansOfVolumes(call, /*is_backward=*/false); });
  Define({"avg_pool3d_backward"},
         [](const Call& call) { return PoolMeansOfVolumes(call, /*is_backward=*/true); });
}

}  // namespace

Results ConvolveVolumes(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor bias = call.tensor(2);
  const DepthTaps depth(call, 3, x, call.tensor(1));
  const auto convolve = [&](const at::Tensor& images, const at::Tensor& added) {
    return at::convolution(images, call.tensor(1).flatten(1, 2), added,
                           DepthTaps::OfImages(depth.stride), DepthTaps::OfImages(depth.padding),
                           DepthTaps::OfImages(depth.dilation), depth.is_transposed,
                           DepthTaps::OfImages(depth.extra), depth.groups);
  };
  if (!depth.is_transposed) return {AsVolumes(convolve(depth.Unfold(x), bias), x.size(0))};
  Need(depth.extra[0] >= 0 && depth.extra[0] < std::max(depth.stride[0], depth.dilation[0]));
  const int64_t size =
      (x.size(2) - 1) * depth.stride[0] + depth.span() - 2 * depth.padding[0] + depth.extra[0];
  const at::Tensor y = depth.Fold(convolve(AsSlices(x), {}), x.size(0), size);
  return {bias.defined() ? y.add_(bias.view({y.size(1), 1, 1, 1})) : y};
}

Results ConvolveVolumesBackward(const Call& call) {
  const at::Tensor dy = call.tensor(0);
  const at::Tensor x = call.tensor(1);
  const at::Tensor weight = call.tensor(2);
  const DepthTaps depth(call, 4, x, weight);
  const c10::List<bool> asked = call[10].toBoolList();
  auto [dx, dweight, dbias] = at::convolution_backward(
      depth.is_transposed ? depth.Unfold(dy, x.size(2)) : AsSlices(dy),
      depth.is_transposed ? AsSlices(x) : depth.Unfold(x), weight.flatten(1, 2), std::nullopt,
      DepthTaps::OfImages(depth.stride), DepthTaps::OfImages(depth.padding),
      DepthTaps::OfImages(depth.dilation), depth.is_transposed, DepthTaps::OfImages(depth.extra),
      depth.groups, {asked.get(0), asked.get(1), false});
  if (asked.get(0))
    dx = depth.is_transposed ? AsVolumes(dx, x.size(0)) : depth.Fold(dx, x.size(0), x.size(2));
  if (asked.get(1)) dweight = dweight.reshape(weight.sizes());
  if (asked.get(2)) dbias = dy.sum(IntArrayRef{0, 2, 3, 4});
  return {dx, dweight, dbias};
}

}  // namespace cleat::glue
