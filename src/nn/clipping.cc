#include "clipping.h"

#include "cleat/nn/optimizer.h"
#include "layout.h"
#include "require.h"

namespace cleat::nn {

[[gnu::visibility("hidden")]] Tensor SumOfSquares(const std::vector<Tensor>& tensors) {
  // Copies of many tensors share a launch, and their sums would not. Up to here, that saves time.
  constexpr int64_t kMostElementsToGather = 1 << 19;
  std::vector<Tensor> small;
  std::vector<Tensor> sums;
  for (const Tensor& x : tensors) {
    if (x.count() <= kMostElementsToGather && x.view().IsDense() &&
        x.dtype() == tensors[0].dtype()) {
      small.push_back(AsVector(x));
    } else {
      sums.push_back(L2Penalty(x));
    }
  }
  if (!small.empty()) sums.push_back(L2Penalty(Concatenate(small)));
  Tensor total = sums[0];
  for (size_t i = 1; i < sums.size(); ++i) total = total + sums[i];
  return total;
}

Tensor ClipNorm(const std::vector<Tensor>& gradients, double most) {
  Require(!gradients.empty(), "ClipNorm: there are no gradients");
  Require(most > 0, "ClipNorm: the largest norm must be positive, got {}", most);
  const NoGradScope no_grad;
  Tensor norm = Sqrt(SumOfSquares(gradients));
  const Tensor factor = ClipFactor(norm, most);
  for (const Tensor& gradient : gradients) Multiply(gradient, factor, gradient);
  return norm;
}

}  // namespace cleat::nn
