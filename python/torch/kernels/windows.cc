// Ops that move each window's elements by a table of their places: unfolding and folding, and the
// kinds of max pooling that cleat has no kernel of their own for.
#include <ATen/ops/constant_pad_nd.h>
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

// Of the taps of each window along one axis of `size`, as [windows, taps].
using PlacesOfAxis = std::function<at::Tensor(size_t axis, int64_t size)>;

// Over the last axes of `x`.
Results TakeLargest(const at::Tensor& x, size_t axes, const PlacesOfAxis& places_of) {
  const auto first = static_cast<int64_t>(x.dim() - axes);
  Need((first == 1 || first == 2) && x.numel() > 0 && x.is_floating_point());
  at::DimVector sizes(x.sizes().slice(0, first));
  at::Tensor places = NewTensor({1, 1}, at::kLong).zero_();
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t size = x.sizes()[first + axis];
    const at::Tensor own = places_of(axis, size);
    sizes.push_back(own.size(0));
    places = own.unsqueeze(1).add(places.unsqueeze(1).unsqueeze(3), size).flatten(2).flatten(0, 1);
  }
  const auto [y, taps] =
      x.flatten(first).index_select(-1, places.flatten()).unflatten(-1, places.sizes()).max(-1);
  return {y.view(sizes),
          places.take(taps.add(Positions(places.size(0)), places.size(1))).view(sizes)};
}

at::Tensor PlacesBy(const Call& call, int64_t windows, int64_t taps,
                    const std::function<Expr(Expr window, Expr tap)>& place) {
  at::Tensor places = NewTensor({windows, taps}, at::kLong);
  ops::Formula formula({windows, taps});
  const Expr position = formula.Position();
  formula.Store(ViewOf(places), place(position / taps, Modulo(position, taps)));
  ops::Map(call, std::move(formula));
  return places;
}

// A tap that lies outside repeats one that does not, which changes no winner.
OpKernel PoolingAdaptively(size_t axes) {
  return [axes](const Call& call) {
    const at::DimVector outputs = call[1].toDimVector();
    Need(outputs.size() == axes);
    return TakeLargest(call.tensor(0), axes, [&](size_t axis, int64_t size) {
      const int64_t count = outputs[axis];
      Need(count > 0);
      return PlacesBy(
          call, count, size / count + (size % count == 0 ? 0 : 2), [&](Expr window, Expr tap) {
            return Minimum(window * size / count + tap, ((window + 1) * size - 1) / count);
          });
    });
  };
}

Results PoolLargestOfVolumes(const Call& call) {
  return TakeLargest(call.tensor(0), 3, [&](size_t axis, int64_t size) {
    const auto setting = [&](size_t argument) {
      const at::DimVector all =
          call[call[argument].toListRef().empty() ? 1 : argument].toDimVector();
      Need(all.size() == 1 || all.size() == 3);
      return all[axis % all.size()];
    };
    const auto [taps, stride, padding, dilation] =
        std::array{setting(1), setting(2), setting(3), setting(4)};
    const int64_t room =
        size + 2 * padding - (taps - 1) * dilation - 1 + (call[5].toBool() ? stride - 1 : 0);
    Need(std::min({taps, stride, dilation}) > 0 && padding >= 0 && 2 * padding <= taps &&
         room >= 0 && dilation <= size);
    const int64_t count =
        room / stride + (call[5].toBool() && room / stride * stride >= size + padding ? 0 : 1);
    return PlacesBy(
        call, count, taps,
        [&, stride = stride, padding = padding, dilation = dilation](Expr window, Expr tap) {
          const Expr start = window * stride - padding;
          return start +
                 Clamp(tap, (dilation - 1 - start) / dilation, (size - 1 - start) / dilation) *
                     dilation;
        });
  });
}

// `values`, sent to places in the last axes of zeros of that shape.
at::Tensor Spread(const at::Tensor& values, const at::Tensor& places, IntArrayRef sizes,
                  int64_t axes, bool adds) {
  const int64_t first = values.dim() - axes;
  Need((first == 1 || first == 2) && values.numel() > 0 && places.sizes() == values.sizes());
  at::Tensor y = values.new_zeros(sizes);
  adds ? y.flatten(first).scatter_add_(-1, places.flatten(first), values.flatten(first))
       : y.flatten(first).scatter_(-1, places.flatten(first), values.flatten(first));
  return y;
}

OpKernel PassingToWinners(int64_t axes) {
  return [axes](const Call& call) -> Results {
    return {Spread(call.tensor(0), call.tensor(call.size() - 1), call.tensor(1).sizes(), axes,
                   /*adds=*/true)};
  };
}

OpKernel Unpooling(int64_t axes) {
  return [axes](const Call& call) -> Results {
    const at::Tensor x = call.tensor(0);
    at::DimVector sizes = call[2].toDimVector();
    Need(std::ssize(sizes) == axes && x.dim() > axes);
    sizes.insert(sizes.begin(), x.sizes().begin(), x.sizes().end() - axes);
    return {Spread(x, call.tensor(1), sizes, axes, /*adds=*/false)};
  };
}

// From kernel_size, dilation, padding and stride.
struct Patches {
  Patches(const Call& call, size_t first, IntArrayRef image)
      : padding(call[first + 2].toDimVector()) {
    const at::DimVector taps = call[first].toDimVector();
    const at::DimVector dilation = call[first + 1].toDimVector();
    const at::DimVector stride = call[first + 3].toDimVector();
    Need(image.size() == 2 && taps.size() == 2 && dilation.size() == 2 && padding.size() == 2 &&
         stride.size() == 2);
    padded = {image[0] + 2 * padding[0], image[1] + 2 * padding[1]};
    for (const int axis : {0, 1}) {
      Need(std::min({image[axis], taps[axis], dilation[axis], stride[axis]}) > 0 &&
           padding[axis] >= 0 && (taps[axis] - 1) * dilation[axis] < padded[axis]);
    }
    places = Positions(padded[0] * padded[1]).view(padded);
    for (const int axis : {0, 1}) {
      const int64_t span = (taps[axis] - 1) * dilation[axis] + 1;
      places = places.unfold(axis, span, stride[axis]).slice(-1, 0, span, dilation[axis]);
    }
    places = places.permute({2, 3, 0, 1}).flatten(2).flatten(0, 1);
  }

  at::DimVector padding;
  at::DimVector padded;
  at::Tensor places;  // In the padded image, as [taps, windows].
};

Results ImageToColumns(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need((x.dim() == 3 || x.dim() == 4) && x.numel() > 0);
  const Patches patches(call, 1, x.sizes().slice(x.dim() - 2));
  const at::DimVector& padding = patches.padding;
  const at::Tensor lines =
      at::constant_pad_nd(x, {padding[1], padding[1], padding[0], padding[0]}).flatten(-2);
  return {lines.index_select(-1, patches.places.flatten())
              .unflatten(-1, patches.places.sizes())
              .flatten(-3, -2)};
}

Results ColumnsToImage(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::DimVector image = call[1].toDimVector();
  const Patches patches(call, 2, image);
  Need((x.dim() == 2 || x.dim() == 3) && x.numel() > 0 && x.size(-1) == patches.places.size(1) &&
       x.size(-2) % patches.places.size(0) == 0);
  const at::Tensor terms = x.unflatten(-2, {-1, patches.places.size(0)}).flatten(-2);
  at::DimVector sizes(terms.sizes());
  sizes.back() = patches.padded[0] * patches.padded[1];
  const at::Tensor sums = x.new_zeros(sizes)
                              .index_add_(-1, patches.places.flatten(), terms)
                              .unflatten(-1, patches.padded);
  return {sums.narrow(-2, patches.padding[0], image[0])
              .narrow(-1, patches.padding[1], image[1])
              .contiguous()};
}

Results UnfoldBackward(const Call& call) {
  const at::Tensor dx = call.tensor(0).new_zeros(call[1].toDimVector());
  const int axis = call.axis(2, dx);
  if (dx.dim() == 0) return {call.tensor(0).sum()};
  const at::Tensor places = Positions(dx.size(axis)).unfold(0, call[3].toInt(), call[4].toInt());
  return {dx.index_add_(axis, places.flatten(),
                        call.tensor(0).movedim(-1, axis + 1).flatten(axis, axis + 1))};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  for (const int axes : {2, 3}) {
    const std::string suffix = std::to_string(axes) + "d";
    Define({"adaptive_max_pool" + suffix}, PoolingAdaptively(axes));
    Define({"adaptive_max_pool" + suffix + "_backward"}, PassingToWinners(axes));
    Define({"max_unpool" + suffix}, Unpooling(axes));
  }
  Define({"max_pool3d_with_indices"}, PoolLargestOfVolumes);
  Define({"max_pool3d_with_indices_backward"}, PassingToWinners(3));
  Define({"im2col"}, ImageToColumns);
  Define({"col2im"}, ColumnsToImage);
  Define({"unfold_backward"}, UnfoldBackward);
}

}  // namespace
}  // namespace cleat::glue
