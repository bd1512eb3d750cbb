// The parts of nn.SyncBatchNorm, between which the ranks exchange their statistics. PyTorch's CPU
// has no kernels for them to fall back to.
#include <ATen/ops/var_mean.h>
#include <torch/library.h>

#include "kernels/kernel.h"

namespace cleat::glue {
namespace {

at::Tensor Widened(const at::Tensor& x) { return x.to(WideType(x.scalar_type())); }

at::DimVector AllButChannels(const at::Tensor& x) {
  at::DimVector axes = {0};
  for (int64_t axis = 2; axis < x.dim(); ++axis) axes.push_back(axis);
  return axes;
}

// A vector, shaped to broadcast along the channels of x.
at::Tensor ByChannel(const at::Tensor& vector, const at::Tensor& x) {
  at::DimVector sizes(x.dim() - 1, 1);
  sizes[0] = -1;
  return vector.reshape(sizes);
}

Results OwnStatistics(const Call& call) {
  const at::Tensor x = Widened(call.tensor(0));
  const auto [variance, mean] = at::var_mean(x, AllButChannels(x), /*unbiased=*/false);
  return {mean, variance.add(call.real(1)).rsqrt()};
}

Results MergeStatistics(const Call& call) {
  const at::Tensor means = call.tensor(1);
  const double momentum = call.real(5);
  const double epsilon = call.real(6);
  const at::Tensor counts = call.tensor(7).to(means.scalar_type()).unsqueeze(1);
  const at::Tensor total = counts.sum();
  const at::Tensor shares = counts.div(total);
  const at::Tensor mean = means.mul(shares).sum(0);
  // A rank without samples gives zeros.
  const at::Tensor variances = call.tensor(2).pow(-2).sub(epsilon).masked_fill(counts.eq(0), 0);
  const at::Tensor variance = variances.add(means.sub(mean).square()).mul(shares).sum(0);
  const auto follow = [&](const at::Tensor& average, const at::Tensor& sample) {
    if (average.defined()) average.copy_(Widened(average).mul(1 - momentum).add(sample, momentum));
  };
  follow(call.tensor(3), mean);
  follow(call.tensor(4), variance.mul(total.div(total.sub(1))));
  return {mean, variance.add(epsilon).rsqrt()};
}

Results NormaliseByStatistics(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor weight = call.tensor(1);
  const at::Tensor scale = weight.defined() ? call.tensor(4).mul(weight) : call.tensor(4);
  const at::Tensor y = x.sub(ByChannel(call.tensor(3), x)).mul_(ByChannel(scale, x));
  if (call.tensor(2).defined()) y.add_(ByChannel(call.tensor(2), x));
  return {y.to(x.scalar_type())};
}

Results OwnSumsOfSlopes(const Call& call) {
  const at::Tensor dy = Widened(call.tensor(0));
  const at::Tensor x = call.tensor(1);
  const at::Tensor sums = dy.sum(AllButChannels(x));
  const at::Tensor products = x.sub(ByChannel(call.tensor(2), x)).mul_(dy).sum(AllButChannels(x));
  const auto gradient = [&](size_t is_asked, const at::Tensor& value) {
    if (!call[is_asked].toBool()) return at::Tensor();
    const at::Tensor like = call.tensor(4).defined() ? call.tensor(4) : value;
    return value.to(like.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  };
  return {sums, products, gradient(6, products.mul(call.tensor(3))), gradient(7, sums)};
}

Results SlopesFromSums(const Call& call) {
  const at::Tensor x = call.tensor(1);
  const at::Tensor rstd = call.tensor(3);
  const at::Tensor total = call.tensor(7).sum();
  const at::Tensor scale = call.tensor(4).defined() ? rstd.mul(call.tensor(4)) : rstd;
  const at::Tensor by_variance = call.tensor(6).div(total).mul(rstd.square());
  const at::Tensor deviation = x.sub(ByChannel(call.tensor(2), x));
  const at::Tensor centred = call.tensor(0).sub(ByChannel(call.tensor(5).div(total), x));
  centred.addcmul_(deviation, ByChannel(by_variance, x), -1).mul_(ByChannel(scale, x));
  return {centred.to(x.scalar_type())};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"batch_norm_stats"}, OwnStatistics);
  Define({"batch_norm_gather_stats_with_counts"}, MergeStatistics);
  Define({"batch_norm_elemt"}, NormaliseByStatistics);
  Define({"batch_norm_backward_reduce"}, OwnSumsOfSlopes);
  Define({"batch_norm_backward_elemt"}, SlopesFromSums);
}

}  // namespace
}  // namespace cleat::glue
