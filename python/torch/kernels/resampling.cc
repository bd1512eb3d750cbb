// Upsampling, adaptive averages, and padding by reflection or repetition.
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

using ops::Resampling;

IntArrayRef LastSizes(IntArrayRef sizes, size_t axes) {
  Need(sizes.size() >= axes);
  return sizes.slice(sizes.size() - axes);
}

// Gives the last axes of the call's first tensor those sizes. Backward, they are the input's.
Results ResampleTo(const Call& call, IntArrayRef last, bool is_backward,
                   const ops::ResampleOptions& options) {
  at::Tensor x = call.tensor(0);
  const ScalarType type = x.scalar_type();
  const int64_t first = x.dim() - std::ssize(last);
  Need(first == 1 || first == 2);
  if (type == at::kByte && options.kind <= Resampling::kNearestExact) x = x.to(at::kFloat);
  at::DimVector sizes(x.sizes().slice(0, first));
  sizes.append(last.begin(), last.end());
  const at::Tensor y = NewTensor(sizes, x.scalar_type(), x.suggest_memory_format());
  const auto batched = [&](const at::Tensor& t) {
    return first == 1 ? ViewOf(t).WithAxis(0) : ViewOf(t);
  };
  is_backward ? ops::ResampleBackward(call, batched(x), batched(y), options)
              : ops::Resample(call, batched(x), batched(y), options);
  return {y.to(type)};
}

void DefineUpsampling(const std::string& name, size_t axes, Resampling kind) {
  for (const bool is_backward : {false, true}) {
    Define({is_backward ? name + "_backward" : name}, [=](const Call& call) {
      Need(call.tensor(0).sizes().size() == axes + 2);
      const size_t scales = call.size() - axes;
      ops::ResampleOptions options{kind, call[scales - 1].isBool() && call[scales - 1].toBool()};
      for (size_t i = scales; i < call.size(); ++i)
        options.scales.push_back(call[i].toOptional<double>().value_or(0));
      return ResampleTo(call, LastSizes(call[is_backward ? 2 : 1].toDimVector(), axes), is_backward,
                        options);
    });
  }
}

void DefineAverages(const std::string& name, size_t axes) {
  Define({name}, [=](const Call& call) {
    const at::DimVector sizes = call[1].toDimVector();
    Need(sizes.size() == axes);
    return ResampleTo(call, sizes, /*is_backward=*/false, {Resampling::kMean});
  });
  Define({name + "_backward"}, [=](const Call& call) {
    return ResampleTo(call, LastSizes(call.tensor(1).sizes(), axes), /*is_backward=*/true,
                      {Resampling::kMean});
  });
}

// The last argument has the widths before and after each axis, from the last one back.
OpKernel Padding(int64_t axes, bool reflects, bool is_backward) {
  return [=](const Call& call) -> Results {
    const at::DimVector widths = call[call.size() - 1].toDimVector();
    const at::Tensor input = call.tensor(is_backward ? 1 : 0);
    at::Tensor x = call.tensor(0);
    const ScalarType type = x.scalar_type();
    Need(std::ssize(widths) == 2 * axes && (input.dim() == axes + 1 || input.dim() == axes + 2) &&
         input.numel() > 0);
    for (int64_t i = 0; i < axes; ++i) {
      const auto axis = static_cast<int>(x.dim() - 1 - i);
      const int64_t size = input.size(axis);
      const int64_t padded = size + widths[2 * i] + widths[2 * i + 1];
      Need(padded > 0 && (!reflects || std::max(widths[2 * i], widths[2 * i + 1]) < size));
      const at::Tensor sources = NewTensor({padded}, at::kLong);
      ops::Formula formula({padded});
      const Expr place = formula.Position() - widths[2 * i];
      const Expr edge = Clamp(place, 0, size - 1);
      formula.Store(ViewOf(sources), reflects ? 2 * edge - place : edge);
      ops::Map(call, std::move(formula));
      at::DimVector sizes(x.sizes());
      sizes[axis] = is_backward ? size : padded;
      // Halves are rounded once, at the end.
      const at::Tensor y = NewTensor(sizes, is_backward && i + 1 < axes ? WideType(type) : type,
                                     x.suggest_memory_format());
      is_backward ? ops::TakeBackward(call, {ViewOf(x), ViewOf(sources)}, ViewOf(y), axis)
                  : ops::Take(call, {ViewOf(x), ViewOf(sources)}, ViewOf(y), axis);
      x = y;
    }
    return {x};
  };
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  for (const int axes : {1, 2, 3}) {
    const std::string suffix = std::to_string(axes) + "d";
    const std::string linear = std::array{"linear", "bilinear", "trilinear"}[axes - 1];
    DefineUpsampling("upsample_nearest" + suffix, axes, Resampling::kNearest);
    DefineUpsampling("_upsample_nearest_exact" + suffix, axes, Resampling::kNearestExact);
    DefineUpsampling("upsample_" + (linear + suffix), axes, Resampling::kLinear);
    if (axes > 1) DefineAverages("_adaptive_avg_pool" + suffix, axes);
    for (const bool reflects : {false, true}) {
      const std::string name = (reflects ? "reflection_pad" : "replication_pad") + suffix;
      Define({name}, Padding(axes, reflects, /*is_backward=*/false));
      Define({name + "_backward"}, Padding(axes, reflects, /*is_backward=*/true));
    }
  }
  DefineUpsampling("upsample_bicubic2d", 2, Resampling::kCubic);
}

}  // namespace
}  // namespace cleat::glue
