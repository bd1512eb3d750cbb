#include "tensor/autograd.h"

namespace cleat {

using internal::ViewOf;

Tensor CrossEntropy(const Tensor& logits, const Tensor& labels) {
  constexpr std::string_view kName = "CrossEntropy";
  internal::RequireSameDevice(kName, logits, labels);
  const Tensor losses(logits.device(), labels.shape(), internal::ArithmeticFor(logits.dtype()));
  internal::CrossEntropy op{kName, ViewOf(logits), ViewOf(labels), ViewOf(losses), std::nullopt};
  Tensor slope;
  if (internal::NeedsGrad(logits)) {
    slope = Tensor(logits.device(), logits.shape(), logits.dtype());
    op.gradient = ViewOf(slope);
    op.scale = 1.0 / static_cast<double>(labels.count());
  }
  internal::EngineOf(logits).Run({op});
  return internal::Differentiable(kName, Mean(losses), {&logits}, [&] {
    // Nobody else holds the slope, and a graph runs backward once, so it is scaled in place.
    return [slope](const Tensor& dy, internal::Gradients& gradients) {
      gradients.Add(0, Multiply(slope, dy, slope));
    };
  });
}

}  // namespace cleat
