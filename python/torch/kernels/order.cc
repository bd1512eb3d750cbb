// Sorting and searching, and the ops that follow from them.
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

Results SortInto(const Call& call, IntArrayRef sizes, const ops::SortOptions& options) {
  const at::Tensor values = call.Result(sizes, call.tensor(0).scalar_type());
  const at::Tensor indices = call.Result(sizes, at::kLong, 1);
  ops::Sort(call, WithAnAxis(call.tensor(0)), {WithAnAxis(values), WithAnAxis(indices)}, options);
  return {values, indices};
}

Results TakeFirst(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const int64_t count = call[1].toInt();
  const int axis = call.axis(2, x);
  Need(x.dim() == 0 ? count == 1 : count >= 0 && count <= x.size(axis));
  at::DimVector sizes(x.sizes());
  if (x.dim() > 0) sizes[axis] = count;
  return SortInto(call, sizes, {axis, call[3].toBool()});
}

// The element of each line that is at place(sorted line) in order. The call ends in dim and
// keepdim.
using PlaceInOrder = std::function<at::Tensor(const at::Tensor& sorted, int axis)>;

Results ChooseInOrder(const Call& call, const PlaceInOrder& place) {
  const at::Tensor x = call.tensor(0);
  const int axis = call.axis(call.size() - 2, x);
  Need(x.dim() == 0 || x.size(axis) > 0);
  const auto [sorted, sources] = (x.dim() == 0 ? x.unsqueeze(0) : x).sort(axis);
  const at::Tensor places = place(sorted, axis);
  Results results;
  for (const at::Tensor& all : {sorted, sources}) {
    at::Tensor chosen = all.gather(axis, places);
    if (x.dim() == 0 || !call[call.size() - 1].toBool()) chosen = chosen.squeeze(axis);
    results.emplace_back(
        call.Result(chosen.sizes(), chosen.scalar_type(), results.size()).copy_(chosen));
  }
  return results;
}

// NaN sorts last, so the first one comes after all the numbers.
at::Tensor PlaceOfMedian(const at::Tensor& sorted, int axis, bool skips_nan) {
  const at::Tensor numbers = sorted.eq(sorted).sum(axis, /*keepdim=*/true);
  const at::Tensor middle = numbers.sub(1).clamp_min_(0).floor_divide_(2);
  return skips_nan ? middle : middle.where(numbers.eq(sorted.size(axis)), numbers);
}

void DefineMedian(const std::string& name, bool skips_nan) {
  const auto place = [=](const at::Tensor& sorted, int axis) {
    return PlaceOfMedian(sorted, axis, skips_nan);
  };
  Define({name + ".dim_values"}, [=](const Call& call) { return ChooseInOrder(call, place); });
  Define({name}, [=](const Call& call) -> Results {
    Need(call.tensor(0).numel() > 0);
    const at::Tensor sorted = std::get<0>(call.tensor(0).reshape(-1).sort());
    return {sorted.take(place(sorted, 0).squeeze())};
  });
}

Results ChooseKth(const Call& call) {
  return ChooseInOrder(call, [&](const at::Tensor& sorted, int axis) {
    Need(call[1].toInt() >= 1 && call[1].toInt() <= sorted.size(axis));
    return NewTensor(sorted.narrow(axis, 0, 1).sizes(), at::kLong).fill_(call[1].toInt() - 1);
  });
}

// The next two arguments are out_int32 and right, and then maybe side and sorter.
Results Search(const Call& call, size_t sequence, size_t sought) {
  at::Tensor sorted = call.tensor(sequence);
  const at::Tensor values = call.tensor(sought);
  bool counts_equal = call[3].toBool();
  if (call.size() > 4 && !call[4].isNone()) {
    Need(call[4].toStringView() == "right" || (call[4].toStringView() == "left" && !counts_equal));
    counts_equal = call[4].toStringView() == "right";
  }
  Need(sorted.dim() == 1 || (call.size() > 4 && values.dim() > 0));
  if (call.size() > 4 && call.tensor(5).defined()) {
    Need(call.tensor(5).sizes() == sorted.sizes());
    sorted = sorted.gather(-1, call.tensor(5));
  }
  const at::Tensor y = call.Result(values.sizes(), call[2].toBool() ? at::kInt : at::kLong);
  ops::SearchSorted(call, {ViewOf(sorted), ViewOf(values)}, ViewOf(y), counts_equal);
  return {y};
}

// A few candidates are each compared with each element, in one launch.
Results IsAmong(const Call& call) {
  constexpr int64_t kMostCompared = 256;
  const ScalarType type =
      c10::promoteTypes(call.tensor(0).scalar_type(), call.tensor(1).scalar_type());
  Need(type != at::kBool && (call.tensor(0).dtype() == call.tensor(1).dtype() ||
                             std::min(call.tensor(0).dim(), call.tensor(1).dim()) > 0));
  const at::Tensor x = call.tensor(0).to(call.tensor(1).device(), type);
  const at::Tensor candidates = call.tensor(1).reshape(-1).to(type);
  at::Tensor is_found;
  if (candidates.numel() <= kMostCompared) {
    is_found = x.unsqueeze(-1).eq(candidates).any(-1);
  } else {
    const at::Tensor sorted = std::get<0>(candidates.sort());
    is_found = sorted.take(at::searchsorted(sorted, x).clamp_max_(sorted.numel() - 1)).eq(x);
  }
  return {call[3].toBool() ? is_found.logical_not_() : is_found};
}

// The first of each run of equal elements, each element's run, and the runs' lengths.
Results FindRuns(const at::Tensor& line, const at::Tensor& sources, IntArrayRef sizes,
                 bool gives_runs, bool gives_lengths) {
  const at::Tensor starts_run =
      at::cat({line.new_ones({1}, at::kBool), line.slice(0, 1).ne(line.slice(0, 0, -1))});
  const at::Tensor starts = starts_run.nonzero().squeeze(1);
  at::Tensor runs = starts.new_empty({0});
  at::Tensor lengths = starts.new_empty({0});
  if (gives_runs) {
    runs = starts_run.cumsum(0).sub_(1);
    runs = (sources.defined() ? runs.scatter(0, sources, runs) : runs).view(sizes);
  }
  if (gives_lengths)
    lengths = at::cat({starts.slice(0, 1), starts.new_full({1}, line.numel())}).sub_(starts);
  return {line.take(starts), runs, lengths};
}

Results FindUnique(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(x.numel() > 0);
  const auto [sorted, sources] = x.reshape(-1).sort();
  return FindRuns(sorted, sources, x.sizes(), call[2].toBool(), call[3].toBool());
}

Results FindConsecutive(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(x.numel() > 0 && (call[3].isNone() || (x.dim() == 1 && call.axis(3, x) == 0)));
  return FindRuns(x.reshape(-1), {}, x.sizes(), call[1].toBool(), call[2].toBool());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"sort.stable", "sort.values_stable"}, [](const Call& call) {
    return SortInto(call, call.tensor(0).sizes(), {call.axis(2, call.tensor(0)), call[3].toBool()});
  });
  Define({"topk", "topk.values"}, TakeFirst);
  Define({"kthvalue.values"}, ChooseKth);
  DefineMedian("median", /*skips_nan=*/false);
  DefineMedian("nanmedian", /*skips_nan=*/true);
  Define({"searchsorted.Tensor", "searchsorted.Tensor_out"},
         [](const Call& call) { return Search(call, 0, 1); });
  Define({"bucketize.Tensor", "bucketize.Tensor_out"},
         [](const Call& call) { return Search(call, 1, 0); });
  Define({"isin.Tensor_Tensor"}, IsAmong);
  Define({"_unique2"}, FindUnique);
  Define({"unique_consecutive"}, FindConsecutive);
}

}  // namespace
}  // namespace cleat::glue
