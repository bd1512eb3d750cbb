#include "cleat/ops/sort.h"

#include "tensor/autograd.h"

namespace cleat {

Tensor ArgSort(const Tensor& x, int axis, bool descending) {
  constexpr std::string_view kName = "ArgSort";
  internal::RequireDefined(kName, x);
  Tensor indices(x.device(), x.shape(), DType::kI64);
  ops::Sort({x.device(), kName}, x.view(), {.indices = indices.view()}, {axis, descending});
  return indices;
}

Tensor Sort(const Tensor& x, int axis, bool descending) {
  internal::RequireDefined("Sort", x);
  if (internal::NeedsGrad(x)) return Gather(x, axis, ArgSort(x, axis, descending));
  Tensor y(x.device(), x.shape(), x.dtype());
  ops::Sort(x.device(), x.view(), {.values = y.view()}, {axis, descending});
  return y;
}

Tensor SearchSorted(const Tensor& sorted, const Tensor& values, bool counts_equal) {
  internal::RequireSameDevice("SearchSorted", sorted, values);
  Tensor counts(values.device(), values.shape(), DType::kI64);
  ops::SearchSorted(values.device(), {sorted.view(), values.view()}, counts.view(), counts_equal);
  return counts;
}

}  // namespace cleat
