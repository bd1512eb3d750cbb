#include "clipping.h"

#include "cleat/nn/optimizer.h"
#include "require.h"

namespace cleat::nn {

Tensor ClipNorm(const std::vector<Tensor>& gradients, double most) {
  Require(!gradients.empty(), "ClipNorm: there are no gradients");
  Require(most > 0, "ClipNorm: the largest norm must be positive, got {}", most);
  const NoGradScope no_grad;
  Tensor squares;
  for (const Tensor& gradient : gradients) {
    squares = squares.defined() ? squares + L2Penalty(gradient) : L2Penalty(gradient);
  }
  Tensor norm = Sqrt(squares);
  const Tensor factor = ClipFactor(norm, most);
  for (const Tensor& gradient : gradients) Multiply(gradient, factor, gradient);
  return norm;
}

}  // namespace cleat::nn
