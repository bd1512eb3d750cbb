// Running totals along an axis, and counting.
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

using ops::ScanOp;

// The first argument, in the type that the call's last one or its `out` asks for. Integers total in
// i64.
std::pair<at::Tensor, ScalarType> TermsOf(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor given = call.GivenResult();
  const std::optional<ScalarType> asked = call[call.size() - 1].toOptional<ScalarType>();
  const ScalarType type = asked.value_or(given.defined()         ? given.scalar_type()
                                         : x.is_floating_point() ? x.scalar_type()
                                                                 : at::kLong);
  DTypeFor(x.scalar_type());
  return {type == at::kLong && !x.is_floating_point() ? x : x.to(type), type};
}

OpKernel Accumulating(ScanOp op) {
  return [op](const Call& call) -> Results {
    const auto [x, type] = TermsOf(call);
    const at::Tensor y = call.Result(x.sizes(), type);
    ops::Scan(call, op, WithAnAxis(x), WithAnAxis(y), {call.axis(1, x)});
    return {y};
  };
}

Results Product(const Call& call) {
  auto [x, type] = TermsOf(call);
  const bool has_axis = call.size() > 2 && x.dim() > 0;
  const int axis = call.size() > 2 ? call.axis(1, x) : 0;
  if (!has_axis) x = x.reshape(-1);
  at::DimVector sizes(x.sizes());
  sizes[axis] = 1;
  if (!has_axis || !call[2].toBool()) sizes.erase(sizes.begin() + axis);
  const at::Tensor y = call.Result(sizes, type);
  if (x.size(axis) == 0) return {y.fill_(1)};
  const at::Tensor totals = NewTensor(x.sizes(), type);
  ops::Scan(call, ScanOp::kProduct, ViewOf(x), ViewOf(totals), {axis});
  return {y.copy_(totals.select(axis, -1).view(sizes))};
}

// The index is that of the latest element that was the winner when it came.
OpKernel Leading(ScanOp op) {
  return [op](const Call& call) -> Results {
    const ops::View x = WithAnAxis(call.tensor(0));
    const ops::View values = WithAnAxis(call.tensor(1));
    const ops::View indices = WithAnAxis(call.tensor(2));
    const int axis = call.axis(3, call.tensor(0));
    ops::Scan(call, op, x, values, {axis});
    const at::Tensor positions = Positions(x.shape()[axis]);
    ops::View along = ViewOf(positions);
    while (along.rank() < x.rank() - axis) along = along.WithAxis(1);
    ops::Formula formula(x.shape());
    const Expr own = formula.Input(x);
    formula.Store(
        indices, Select(IsEqual(own, formula.Input(values)) + IsNan(own), formula.Input(along), 0));
    ops::Map(call, std::move(formula));
    ops::Scan(call, ScanOp::kMax, indices, indices, {axis});
    return {};
  };
}

// How often each of `count` bins is in a vector of integers up to `count`, which stands for none.
at::Tensor CountBins(const Call& call, const at::Tensor& bins, int64_t count) {
  constexpr int64_t kMostCompared = 64;
  at::Tensor counts = NewTensor({count + 1}, at::kLong);
  if (count > kMostCompared)
    return counts.zero_()
        .index_add_(0, bins, counts.new_ones({}).expand(bins.sizes()))
        .slice(0, 0, count);
  counts.resize_({count});
  ops::Formula formula({count, bins.numel()});
  const Expr bin = formula.Input(ViewOf(bins));
  ops::Reduce(call, ops::ReduceOp::kSum,
              IsEqual(bin, formula.Input(ViewOf(Positions(count)).WithAxis(1))),
              ViewOf(counts).WithAxis(1));
  return counts;
}

// Programs count integers so too, wherever they are not on the CPU, whose kernel refuses them.
Results Histogram(const Call& call) {
  const at::Tensor x = call.tensor(0).reshape(-1);
  const int64_t count = call[1].toInt();
  const bool takes_range = call.real(2) == call.real(3) && x.numel() > 0;
  double least = takes_range ? x.min().item<double>() : call.real(2);
  double most = takes_range ? x.max().item<double>() : call.real(3);
  if (least == most) --least, ++most;
  Need(count > 0 && least < most && std::isfinite(most - least));
  const auto number = [&](double value) {
    return x.is_floating_point() ? ops::Scalar(value) : ops::Scalar(static_cast<int64_t>(value));
  };
  const at::Tensor bins = NewTensor(x.sizes(), at::kLong);
  Transform(call, bins, x, [&](Expr value) {
    const Expr bin = Convert((value - number(least)) * count / number(most - least), DType::kI64);
    return Select(IsAtMost(number(least), value) * IsAtMost(value, number(most)),
                  Minimum(bin, count - 1), count);
  });
  return {CountBins(call, bins, count).to(x.scalar_type())};
}

Results CountIntegers(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor weights = call.tensor(1);
  Need(x.dim() == 1 && x.numel() > 0 && c10::isIntegralType(x.scalar_type(), false) &&
       call[2].toInt() >= 0 && x.min().item<int64_t>() >= 0);
  const int64_t count = std::max(x.max().item<int64_t>() + 1, call[2].toInt());
  if (!weights.defined()) return {CountBins(call, x.to(at::kLong), count)};
  Need(weights.sizes() == x.sizes());
  const at::Tensor terms =
      weights.to(weights.scalar_type() == at::kFloat ? at::kFloat : at::kDouble);
  return {terms.new_zeros({count}).index_add_(0, x.to(at::kLong), terms)};
}

Results RepeatPositions(const Call& call) {
  const at::Tensor repeats = call.tensor(0);
  Need(repeats.dim() == 1 && repeats.numel() > 0 &&
       (repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt) &&
       repeats.min().item<int64_t>() >= 0);
  const at::Tensor ends = repeats.cumsum(0);
  const auto total = ends[-1].item<int64_t>();
  Need(call[1].toOptional<int64_t>().value_or(total) == total);
  return {
      at::searchsorted(ends, Positions(total), repeats.scalar_type() == at::kInt, /*right=*/true)};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  DefineForms("cumsum", 1, Accumulating(ScanOp::kSum));
  DefineForms("cumprod", 1, Accumulating(ScanOp::kProduct));
  Define({"prod", "prod.dim_int", "prod.int_out"}, Product);
  Define({"_cummax_helper"}, Leading(ScanOp::kMax));
  Define({"_cummin_helper"}, Leading(ScanOp::kMin));
  Define({"histc"}, Histogram);
  Define({"bincount"}, CountIntegers);
  Define({"repeat_interleave.Tensor"}, RepeatPositions);
}

}  // namespace
}  // namespace cleat::glue
