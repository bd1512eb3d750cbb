// Ops in which each output is a weighted sum of a few inputs, one axis after another: upsampling,
// adaptive averages, padding by reflection or repetition, and flips. They differ only in a table.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/tensor.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

// For one axis: `count` sources for each output, with a weight each unless there is only one.
struct Taps {
  int axis;
  int64_t count = 1;
  std::vector<int64_t> sources = {};
  std::vector<double> weights = {};

  int64_t outputs() const { return std::ssize(sources) / count; }
};

// Both sizes are positive. `spatial` counts the op's own axes, from 0.
using TapsOfAxis = std::function<void(Taps& taps, int64_t inputs, int64_t outputs, size_t spatial)>;

// The weights, shaped to broadcast over the two axes that take the place of the resampled one.
at::Tensor WeightsOf(const Taps& taps, const at::Tensor& x) {
  at::DimVector sizes{taps.outputs(), taps.count};
  sizes.resize(x.dim() + 1 - taps.axis, 1);
  return at::tensor(taps.weights).view(sizes).to(x.device(), WideType(x.scalar_type()));
}

at::Tensor SourcesOf(const Taps& taps, const at::Tensor& x) {
  const at::Tensor sources = at::tensor(taps.sources).to(x.device());
  return taps.weights.empty() ? sources : sources.view({-1, taps.count});
}

// A tap of no weight only fills up its row, and must not bring in a NaN.
Expr Weighted(ops::Formula& formula, const ops::View& x, const at::Tensor& weights) {
  const Expr weight = formula.Input(ViewOf(weights));
  return Select(weight, formula.Input(x) * weight, 0);
}

at::Tensor Resample(const Call& call, const at::Tensor& x, const Taps& taps, ScalarType type) {
  at::DimVector sizes(x.sizes());
  sizes[taps.axis] = taps.outputs();
  at::Tensor y = NewTensor(sizes, type, x.suggest_memory_format());
  const at::Tensor sources = SourcesOf(taps, x);
  const ops::IndexInputs inputs{ViewOf(x), ViewOf(sources)};
  if (taps.weights.empty()) return ops::Take(call, inputs, ViewOf(y), taps.axis), y;
  Need(x.is_floating_point());
  const Shape shape = ops::TakeShape(inputs, taps.axis);
  const at::Tensor terms = NewTensor(SizesOf(shape), x.scalar_type());
  ops::Take(call, inputs, ViewOf(terms), taps.axis);
  ops::Formula formula(shape);
  ops::Reduce(call, ops::ReduceOp::kSum, Weighted(formula, ViewOf(terms), WeightsOf(taps, x)),
              ViewOf(y).WithAxis(taps.axis + 1));
  return y;
}

at::Tensor ResampleBackward(const Call& call, const at::Tensor& dy, const Taps& taps,
                            int64_t inputs, ScalarType type) {
  at::DimVector sizes(dy.sizes());
  sizes[taps.axis] = inputs;
  at::Tensor dx = NewTensor(sizes, type, dy.suggest_memory_format());
  const at::Tensor sources = SourcesOf(taps, dy);
  at::Tensor terms = dy;
  if (!taps.weights.empty()) {
    const Shape shape = ops::TakeShape({ViewOf(dx), ViewOf(sources)}, taps.axis);
    terms = NewTensor(SizesOf(shape), WideType(type));
    ops::Formula formula(shape);
    formula.Store(ViewOf(terms),
                  Weighted(formula, ViewOf(dy).WithAxis(taps.axis + 1), WeightsOf(taps, dy)));
    ops::Map(call, std::move(formula));
  }
  ops::TakeBackward(call, {ViewOf(terms), ViewOf(sources)}, ViewOf(dx), taps.axis);
  return dx;
}

// Resamples the last axes of the call's first tensor to `sizes`. Backward, those are the input's.
Results ResampleAxes(const Call& call, IntArrayRef sizes, bool is_backward,
                     const TapsOfAxis& fill) {
  at::Tensor x = call.tensor(0);
  const ScalarType type = x.scalar_type();
  const int64_t first = x.dim() - std::ssize(sizes);
  Need((first == 1 || first == 2) && x.numel() > 0);
  for (size_t i = 0; i < sizes.size(); ++i) {
    Taps taps{static_cast<int>(first + i)};
    const int64_t own = x.size(taps.axis);
    Need(sizes[i] > 0);
    fill(taps, is_backward ? sizes[i] : own, is_backward ? own : sizes[i], i);
    // Halves are rounded once, at the end.
    const bool is_exact = i + 1 == sizes.size() || (taps.weights.empty() && !is_backward);
    const ScalarType step = is_exact ? type : WideType(type);
    x = is_backward ? ResampleBackward(call, x, taps, sizes[i], step)
                    : Resample(call, x, taps, step);
  }
  return {x};
}

enum class Interpolation { kNearest, kNearestExact, kLinear, kCubic };

// PyTorch computes positions in f32 unless the tensor is f64, and a nearest one may tip on that.
template <typename Real>
void FillInterpolation(Taps& taps, int64_t inputs, int64_t outputs, Interpolation kernel,
                       bool aligns_corners, double zoom) {
  const bool is_nearest =
      kernel == Interpolation::kNearest || kernel == Interpolation::kNearestExact;
  Real step = zoom > 0 ? static_cast<Real>(1 / zoom)
                       : static_cast<Real>(inputs) / static_cast<Real>(outputs);
  if (aligns_corners)
    step = outputs > 1 ? static_cast<Real>(inputs - 1) / static_cast<Real>(outputs - 1) : 0;
  if (inputs == outputs && kernel == Interpolation::kLinear) step = 1;
  taps.count = is_nearest ? 1 : kernel == Interpolation::kLinear ? 2 : 4;
  for (int64_t i = 0; i < outputs; ++i) {
    const auto corner = static_cast<Real>(i);
    Real at =
        step * (kernel == Interpolation::kNearest || aligns_corners ? corner : corner + Real{0.5});
    if (!is_nearest && !aligns_corners) at -= Real{0.5};
    if (kernel == Interpolation::kLinear) at = std::max<Real>(at, 0);
    const int64_t first = static_cast<int64_t>(std::floor(at)) - (taps.count - 1) / 2;
    for (int64_t source = first; source < first + taps.count; ++source) {
      taps.sources.push_back(std::clamp<int64_t>(source, 0, inputs - 1));
      const double away = std::abs(static_cast<double>(source) - at);
      constexpr double kA = -0.75;  // Of Keys's cubic convolution.
      if (kernel == Interpolation::kLinear) taps.weights.push_back(1 - away);
      if (kernel != Interpolation::kCubic) continue;
      taps.weights.push_back(away <= 1 ? ((kA + 2) * away - (kA + 3)) * away * away + 1
                                       : kA * (((away - 5) * away + 8) * away - 4));
    }
  }
}

void DefineUpsampling(const std::string& name, size_t axes, Interpolation kernel) {
  for (const bool is_backward : {false, true}) {
    Define({is_backward ? name + "_backward" : name}, [=](const Call& call) {
      const at::DimVector sizes = call[is_backward ? 2 : 1].toDimVector();
      Need(sizes.size() >= axes && call.tensor(0).dim() == static_cast<int64_t>(axes) + 2);
      const size_t zooms = call.size() - axes;
      const bool aligns_corners = call[zooms - 1].isBool() && call[zooms - 1].toBool();
      const auto fill =
          call.tensor(0).scalar_type() == at::kDouble && kernel >= Interpolation::kLinear
              ? FillInterpolation<double>
              : FillInterpolation<float>;
      return ResampleAxes(call, IntArrayRef(sizes).slice(sizes.size() - axes), is_backward,
                          [&](Taps& taps, int64_t inputs, int64_t outputs, size_t spatial) {
                            const double zoom =
                                call[zooms + spatial].toOptional<double>().value_or(0);
                            fill(taps, inputs, outputs, kernel, aligns_corners, zoom);
                          });
    });
  }
}

void FillAverages(Taps& taps, int64_t inputs, int64_t outputs, size_t /*spatial*/) {
  taps.count = inputs / outputs + (inputs % outputs == 0 ? 0 : 2);
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t begin = i * inputs / outputs;
    const int64_t end = ((i + 1) * inputs + outputs - 1) / outputs;
    for (int64_t source = begin; source < begin + taps.count; ++source) {
      taps.sources.push_back(std::min(source, end - 1));
      taps.weights.push_back(source < end ? 1 / static_cast<double>(end - begin) : 0);
    }
  }
}

IntArrayRef LastSizes(const at::Tensor& x, size_t axes) {
  Need(x.sizes().size() > axes);
  return x.sizes().slice(x.sizes().size() - axes);
}

void DefineAverages(const std::string& name, size_t axes) {
  Define({name}, [=](const Call& call) {
    const at::DimVector sizes = call[1].toDimVector();
    Need(sizes.size() == axes);
    return ResampleAxes(call, sizes, /*is_backward=*/false, FillAverages);
  });
  Define({name + "_backward"}, [=](const Call& call) {
    return ResampleAxes(call, LastSizes(call.tensor(1), axes), /*is_backward=*/true, FillAverages);
  });
}

void DefinePadding(const std::string& name, size_t axes, bool reflects) {
  for (const bool is_backward : {false, true}) {
    Define({is_backward ? name + "_backward" : name}, [=](const Call& call) {
      const at::DimVector pads =
          call[call.size() - 1].toDimVector();  // The last axis's come first.
      Need(pads.size() == 2 * axes);
      const auto pad = [&](size_t spatial, size_t side) {
        return pads[2 * (axes - 1 - spatial) + side];
      };
      const at::Tensor x = call.tensor(is_backward ? 1 : 0);
      at::DimVector sizes(LastSizes(x, axes));
      for (size_t i = 0; i < axes; ++i) {
        Need(!reflects || std::max(pad(i, 0), pad(i, 1)) < sizes[i]);
        if (!is_backward) sizes[i] += pad(i, 0) + pad(i, 1);
      }
      return ResampleAxes(call, sizes, is_backward,
                          [&](Taps& taps, int64_t inputs, int64_t outputs, size_t spatial) {
                            for (int64_t i = -pad(spatial, 0); i < outputs - pad(spatial, 0); ++i) {
                              const int64_t edge = std::clamp<int64_t>(i, 0, inputs - 1);
                              taps.sources.push_back(reflects ? 2 * edge - i : edge);
                            }
                          });
    });
  }
}

Results Flip(const Call& call) {
  at::Tensor x = call.tensor(0);
  const auto is_flipped = at::dim_list_to_bitset(call[1].toDimVector(), x.dim());
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (!is_flipped[axis] || x.numel() == 0) continue;
    Taps taps{axis};
    for (int64_t i = x.size(axis); i-- > 0;) taps.sources.push_back(i);
    x = Resample(call, x, taps, x.scalar_type());
  }
  return {x.is_same(call.tensor(0)) ? x.clone() : x};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  for (const size_t axes : {1, 2, 3}) {
    const std::string suffix = std::to_string(axes) + "d";
    const std::string linear = std::array{"linear", "bilinear", "trilinear"}[axes - 1];
    DefineUpsampling("upsample_nearest" + suffix, axes, Interpolation::kNearest);
    DefineUpsampling("_upsample_nearest_exact" + suffix, axes, Interpolation::kNearestExact);
    DefineUpsampling("upsample_" + (linear + suffix), axes, Interpolation::kLinear);
    DefinePadding("reflection_pad" + suffix, axes, /*reflects=*/true);
    DefinePadding("replication_pad" + suffix, axes, /*reflects=*/false);
    if (axes > 1) DefineAverages("_adaptive_avg_pool" + suffix, axes);
  }
  DefineUpsampling("upsample_bicubic2d", 2, Interpolation::kCubic);
  Define({"flip"}, Flip);
}

}  // namespace
}  // namespace cleat::glue
