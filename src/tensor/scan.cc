#include "cleat/ops/scan.h"

#include "tensor/autograd.h"

namespace cleat {

Tensor CumulativeSum(const Tensor& x, int axis) {
  constexpr std::string_view kName = "CumulativeSum";
  internal::RequireDefined(kName, x);
  const Tensor y(x.device(), x.shape(), IsFloating(x.dtype()) ? x.dtype() : DType::kI64);
  ops::Scan({x.device(), kName}, ops::ScanOp::kSum, x.view(), y.view(), {axis});
  return internal::Differentiable(kName, y, {&x}, [&] {
    return [=](const Tensor& dy, internal::Gradients& gradients) {
      ops::Scan({dy.device(), kName}, ops::ScanOp::kSum, dy.view(), gradients.Destination(0),
                {.axis = axis, .reverses = true});
    };
  });
}

}  // namespace cleat
