// Reading elements by indices and masks. Most of PyTorch's ops refuse a negative index.
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <torch/library.h>

#include "kernels/elementwise.h"
#include "kernels/indices.h"

namespace cleat::glue {
namespace {

Results SelectSlices(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(call.tensor(2).dim() <= 1);
  const int axis = call.axis(1, x);
  const ops::IndexInputs inputs{WithAnAxis(x), IndicesOf(call.tensor(2)), /*wraps=*/false};
  const Shape shape = x.dim() == 0 ? Shape() : ops::TakeShape(inputs, axis);
  const at::Tensor y = call.Result(SizesOf(shape), x.scalar_type());
  ops::Take(call, inputs, WithAnAxis(y), axis);
  return {y};
}

Results GatherElements(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor indices = call.tensor(2);
  const at::Tensor y = call.Result(indices.sizes(), x.scalar_type());
  if (y.numel() == 0) return {y};
  ops::Gather(call, {WithAnAxis(x), IndicesOf(indices), /*wraps=*/false}, WithAnAxis(y),
              call.axis(1, x));
  return {y};
}

Results SelectByIndices(const Call& call) {
  const IndexList list(call.tensor(0), call[1].toListRef());
  const at::Tensor y =
      call.Result(SizesOf(ops::TakeAtShape(list.inputs())), call.tensor(0).scalar_type());
  ops::TakeAt(call, list.inputs(), ViewOf(y));
  return {y};
}

Results TakeElements(const Call& call) {
  const at::Tensor x = call.tensor(0).reshape(-1);
  Need(call.tensor(1).scalar_type() == at::kLong);
  const at::Tensor y = call.Result(call.tensor(1).sizes(), x.scalar_type());
  ops::Take(call, {ViewOf(x), call.view(1)}, ViewOf(y), 0);
  return {y};
}

int64_t CountOf(const at::Tensor& mask) {
  return (mask.scalar_type() == at::kBool ? mask : mask.ne(0)).sum().item<int64_t>();
}

Results FindNonzero(const Call& call) {
  const ops::View mask = call.view(0);
  const bool is_static = call.size() > 1;
  const int64_t count = is_static ? call[1].toInt() : CountOf(call.tensor(0));
  Need(count >= 0);
  const at::Tensor y = call.Result({count, mask.rank()}, at::kLong);
  ops::Nonzero(call, mask, ViewOf(y));
  if (is_static && call[2].toInt() != -1) y.masked_fill_(y.lt(0), call[2].toInt());
  return {y};
}

Results SelectByMask(const Call& call) {
  Need(call.tensor(1).scalar_type() == at::kBool);
  const at::DimVector sizes =
      at::infer_size_dimvector(call.tensor(0).sizes(), call.tensor(1).sizes());
  const ops::MaskedInputs inputs{call.view(0).BroadcastTo(ShapeFor(sizes)), call.view(1)};
  const at::Tensor y =
      call.Result({CountOf(call.tensor(1).expand(sizes))}, call.tensor(0).scalar_type());
  ops::MaskedSelect(call, inputs, ViewOf(y));
  return {y};
}

Results Flip(const Call& call) {
  at::Tensor x = call.tensor(0);
  const auto is_flipped = at::dim_list_to_bitset(call[1].toDimVector(), x.dim());
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (!is_flipped[axis] || x.numel() == 0) continue;
    const at::Tensor y = NewTensor(x.sizes(), x.scalar_type(), x.suggest_memory_format());
    ops::Take(call, {ViewOf(x), ViewOf(Positions(x.size(axis)).bitwise_not_())}, ViewOf(y), axis);
    x = y;
  }
  return {x.is_same(call.tensor(0)) ? x.clone() : x};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"index_select", "index_select.out"}, SelectSlices);
  Define({"gather", "gather.out"}, GatherElements);
  Define({"index.Tensor", "index.Tensor_out"}, SelectByIndices);
  Define({"take", "take.out"}, TakeElements);
  Define({"nonzero", "nonzero.out", "nonzero_static", "nonzero_static.out"}, FindNonzero);
  Define({"masked_select", "masked_select.out"}, SelectByMask);
  Define({"flip"}, Flip);
}

}  // namespace
}  // namespace cleat::glue
