// The functions that have weights or windows. The package gives them PyTorch's arguments.
#include <nanobind/stl/pair.h>

#include "cleat/images.h"
#include "cleat/transformers.h"
#include "objects.h"

namespace cleat::python {
namespace {

using Optional = const std::optional<Tensor>&;
using X = const Tensor&;
using Pair = std::pair<int64_t, int64_t>;

using AutocastType = std::optional<DType>;

// Here and not in the package, where looking it up would slow every small `linear`.
AutocastType AutocastTypeFor(X x) {
  const ThreadContext& context = ThreadContext::Current();
  return x.device()->id() < 0 ? context.cpu_autocast : context.opencl_autocast;
}

Tensor Autocast(X x) {
  const AutocastType type = AutocastTypeFor(x);
  return type && IsFloating(x.dtype()) && x.dtype() != DType::kF64 ? Cast(x, *type) : x;
}

Size2d ToSize(Pair pair) { return {pair.first, pair.second}; }

}  // namespace

void BindLayers(nb::module_& module) {
  module.def("autocast_types", [] {
    const ThreadContext& context = ThreadContext::Current();
    return std::pair(context.cpu_autocast, context.opencl_autocast);
  });
  module.def(
      "set_autocast_types",
      [](AutocastType cpu, AutocastType opencl) {
        ThreadContext::Current().cpu_autocast = cpu;
        ThreadContext::Current().opencl_autocast = opencl;
      },
      "cpu"_a.none(), "opencl"_a.none());
  module.def(
      "linear",
      [](X x, X weight, Optional bias) {
        return AutocastTypeFor(x) ? Linear(Autocast(x), Autocast(weight), OrUndefined(bias))
                                  : Linear(x, weight, OrUndefined(bias));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), kWithoutGil, "`input @ weight.T + bias`.");
  module.def(
      "convolve",
      [](X x, X weight, Optional bias, Pair stride, Pair padding, Pair dilation, int64_t groups,
         std::optional<Pair> output_padding) {
        const ConvOptions options{ToSize(stride), ToSize(padding), ToSize(dilation), groups};
        if (!output_padding)
          return Conv2d(Autocast(x), Autocast(weight), OrUndefined(bias), options);
        return ConvTranspose2d(Autocast(x), Autocast(weight), OrUndefined(bias), options,
                               ToSize(*output_padding));
      },
      "x"_a, "weight"_a, "bias"_a.none(), "stride"_a, "padding"_a, "dilation"_a, "groups"_a,
      "output_padding"_a.none(), kWithoutGil);
  for (const auto& [name, function] :
       {std::pair{"max_pool", &MaxPool2d}, {"average_pool", &AveragePool2d}}) {
    module.def(
        name,
        [pool = function](X x, Pair size, Pair stride, Pair padding, Pair dilation, bool ceil_mode,
                          bool counts_padding) {
          return pool(
              x, ToSize(size),
              {ToSize(stride), ToSize(padding), ToSize(dilation), ceil_mode, counts_padding}, {});
        },
        kWithoutGil);
  }
  module.def(
      "batch_norm",
      [](X x, Optional mean, Optional variance, Optional weight, Optional bias, bool training,
         double momentum, double epsilon) {
        return BatchNorm(x, {OrUndefined(weight), OrUndefined(bias), OrUndefined(mean),
                             OrUndefined(variance), training, momentum, epsilon});
      },
      "x"_a, "mean"_a.none(), "variance"_a.none(), "weight"_a.none(), "bias"_a.none(), "training"_a,
      "momentum"_a, "epsilon"_a, kWithoutGil);
  for (const auto& [name, function] :
       {std::pair{"layer_norm", &LayerNorm}, {"rms_norm", &RmsNorm}}) {
    module.def(
        name,
        [norm = function](X x, Optional weight, Optional bias, double epsilon) {
          return norm(x, {OrUndefined(weight), OrUndefined(bias), epsilon});
        },
        "x"_a, "weight"_a.none(), "bias"_a.none(), "epsilon"_a, kWithoutGil);
  }
  module.def("embed", Embed, kWithoutGil);
  module.def(
      "attention",
      [](X q, X k, X v, Optional mask, bool causal, int64_t first_position,
         std::optional<double> scale) {
        return Attention(Autocast(q), Autocast(k), Autocast(v),
                         {causal, first_position, OrUndefined(mask), scale});
      },
      "q"_a, "k"_a, "v"_a, "mask"_a.none(), "causal"_a, "first_position"_a, "scale"_a.none(),
      kWithoutGil);
}

}  // namespace cleat::python
