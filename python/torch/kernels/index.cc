// Choosing elements by indices, and joining tensors.
#include <ATen/ExpandUtils.h>
#include <torch/library.h>

#include <limits>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

constexpr int64_t kOutOfRange = std::numeric_limits<int64_t>::max();

// PyTorch takes a tensor with no axes for one with a single element.
ops::View WithAnAxis(const at::Tensor& tensor) {
  return tensor.dim() == 0 ? ViewOf(tensor).WithAxis(0) : ViewOf(tensor);
}

// cleat counts a negative index from the end, where most of these ops refuse it.
at::Tensor WithoutNegatives(const Call& call, const at::Tensor& indices) {
  Need(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt);
  at::Tensor checked = NewTensor(indices.sizes(), at::kLong);
  ops::Formula formula(ShapeFor(indices.sizes()));
  const Expr index = formula.Input(ViewOf(indices));
  formula.Store(ViewOf(checked), Select(IsLess(index, 0), kOutOfRange, index));
  ops::Map(call, std::move(formula));
  return checked;
}

Results SelectSlices(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(call.tensor(2).dim() <= 1);
  const at::Tensor indices = call.tensor(2).reshape(-1);
  const int axis = call.axis(1, x);
  const ops::IndexInputs inputs{WithAnAxis(x), ViewOf(indices)};
  const Shape shape = x.dim() == 0 ? Shape() : ops::TakeShape(inputs, axis);
  const at::Tensor y = call.Result(SizesOf(shape), x.scalar_type());
  if (axis == 0 && x.dim() == 2) {
    ops::Embed(call, inputs, ViewOf(y));
  } else {
    ops::Take(call, {inputs.x, ViewOf(WithoutNegatives(call, indices))}, WithAnAxis(y), axis);
  }
  return {y};
}

Results GatherElements(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor indices = WithoutNegatives(call, call.tensor(2));
  const at::Tensor y = call.Result(indices.sizes(), x.scalar_type());
  ops::Gather(call, {WithAnAxis(x), WithAnAxis(indices)}, WithAnAxis(y), call.axis(1, x));
  return {y};
}

Results AddAtIndices(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor indices = WithoutNegatives(call, call.tensor(2));
  const at::Tensor y = call.Result(x.sizes(), x.scalar_type());
  ops::ScatterAdd(call, {WithAnAxis(x), WithAnAxis(indices), WithAnAxis(call.tensor(3))},
                  WithAnAxis(y), call.axis(1, x));
  return {y};
}

Results AddSlices(const Call& call) {
  const at::Tensor x = call.tensor(0);
  const at::Tensor source = call.tensor(3);
  Need(x.is_floating_point() && source.scalar_type() == x.scalar_type() &&
       call.tensor(2).dim() <= 1);
  const at::Tensor indices = WithoutNegatives(call, call.tensor(2).reshape(-1));
  const at::Tensor terms = call.real(4) == 1 ? source : source.mul(call[4].toScalar());
  const at::Tensor y = call.GivenResult().defined() ? x : x.clone();
  ops::TakeBackward(call, {WithAnAxis(terms), ViewOf(indices)}, ops::Accumulate(WithAnAxis(y)),
                    call.axis(1, x));
  return {y};
}

// x[i, :, j] as a Take along one axis, into which the indexed ones are merged.
struct MergedIndices {
  MergedIndices(const Call& call, const at::Tensor& x) {
    std::vector<at::Tensor> indices;
    at::DimVector indexed;
    at::DimVector sizes;
    const c10::ArrayRef<c10::IValue> list = call[1].toListRef();
    Need(std::ssize(list) <= x.dim());
    for (int64_t i = 0; i < x.dim(); ++i) {
      if (i >= std::ssize(list) || list[i].isNone() || !list[i].toTensor().defined()) {
        order.push_back(i);
        continue;
      }
      const at::Tensor& index = list[i].toTensor();
      Need((index.scalar_type() == at::kLong || index.scalar_type() == at::kInt) && x.size(i) > 0);
      Need(at::are_expandable(sizes, index.sizes()));
      sizes = at::infer_size_dimvector(sizes, index.sizes());
      indices.push_back(index.to(x.device()));
      indexed.push_back(i);
    }
    Need(!indexed.empty());
    // As in NumPy, axes that are not neighbours go to the front.
    const bool are_neighbours = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
    axis = are_neighbours ? static_cast<int>(indexed.front()) : 0;
    last_axis = axis + std::ssize(indexed) - 1;
    order.insert(order.begin() + axis, indexed.begin(), indexed.end());
    merged = indices.size() == 1 ? indices[0] : NewTensor(sizes, at::kLong);
    if (indices.size() == 1) return;

    ops::Formula formula(ShapeFor(sizes));
    Expr position = formula.Constant(0, DType::kI64);
    Expr misses = position;
    for (size_t i = 0; i < indices.size(); ++i) {
      const int64_t size = x.size(indexed[i]);
      const Expr index = formula.Input(ViewOf(indices[i]));
      misses = misses + IsLess(index, -size) + IsAtMost(size, index);
      position = position * size + Select(IsLess(index, 0), index + size, index);
    }
    formula.Store(ViewOf(merged), Select(misses, kOutOfRange, position));
    ops::Map(call, std::move(formula));
  }

  // `x` with those axes merged. It is a copy where strides cannot say that.
  at::Tensor Merge(const at::Tensor& x) const { return x.permute(order).flatten(axis, last_axis); }

  at::DimVector order;
  int axis;
  int64_t last_axis;
  at::Tensor merged;
};

Results SelectByIndices(const Call& call) {
  const MergedIndices indices(call, call.tensor(0));
  const at::Tensor x = indices.Merge(call.tensor(0));
  const ops::IndexInputs inputs{ViewOf(x), ViewOf(indices.merged)};
  const at::Tensor y = NewTensor(SizesOf(ops::TakeShape(inputs, indices.axis)), x.scalar_type());
  ops::Take(call, inputs, ViewOf(y), indices.axis);
  return {y};
}

// Only sums. To overwrite, cleat would need a scatter in which the last of equal indices wins.
Results PutAtIndices(const Call& call) {
  const at::Tensor self = call.tensor(0);
  Need(call[3].toBool() && self.is_floating_point() && call.tensor(2).dtype() == self.dtype());
  const MergedIndices indices(call, self);
  const at::Tensor x = indices.Merge(self);
  const Shape shape = ops::TakeShape({ViewOf(x), ViewOf(indices.merged)}, indices.axis);
  const at::Tensor values = call.tensor(2).to(self.device());
  ops::TakeBackward(call, {ViewOf(values).BroadcastTo(shape), ViewOf(indices.merged)},
                    ops::Accumulate(ViewOf(x)), indices.axis);
  if (!x.is_alias_of(self)) {
    const at::Tensor permuted = self.permute(indices.order);
    permuted.copy_(x.view(permuted.sizes()));
  }
  return {self};
}

Results EmbeddingBackward(const Call& call) {
  const at::Tensor dy = call.tensor(0);
  Need(!call[4].toBool() && dy.dim() >= 1);
  const at::Tensor table = NewTensor({call[2].toInt(), dy.size(-1)}, dy.scalar_type());
  ops::EmbedBackward(call, {ViewOf(dy), call.view(1)}, ViewOf(table));
  if (const int64_t padding = call[3].toInt(); padding >= 0) table.select(0, padding).zero_();
  return {table};
}

// The functional form has checked the shapes and chosen the strides, but `out` alone has not.
Results Join(const Call& call) {
  std::vector<at::Tensor> parts = call[0].toTensorVector();
  std::erase_if(parts, [](const at::Tensor& part) { return part.sizes() == IntArrayRef{0}; });
  const at::Tensor out = call.GivenResult();
  Need(!parts.empty() && parts[0].dim() > 0);
  const int axis = call.axis(1, parts[0]);
  at::DimVector sizes(parts[0].sizes());
  int64_t length = 0;
  for (const at::Tensor& part : parts) {
    Need(part.dim() == parts[0].dim() && c10::canCast(part.scalar_type(), out.scalar_type()) &&
         !part.is_alias_of(out));
    length += sizes[axis] = part.size(axis);
    Need(part.sizes().equals(sizes));
  }
  sizes[axis] = length;
  const at::Tensor y = call.Result(sizes, out.scalar_type());
  int64_t begin = 0;
  for (const at::Tensor& part : parts) {
    y.narrow(axis, begin, part.size(axis)).copy_(part);
    begin += part.size(axis);
  }
  return {y};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"index_select", "index_select.out"}, SelectSlices);
  Define({"gather", "gather.out"}, GatherElements);
  Define({"scatter_add", "scatter_add_", "scatter_add.out"}, AddAtIndices);
  Define({"embedding_dense_backward"}, EmbeddingBackward);
  Define({"cat.out"}, Join);
  Define({"index.Tensor"}, SelectByIndices);
  Define({"_index_put_impl_"}, PutAtIndices);
  Define({"index_add", "index_add_"}, AddSlices);
  Define({"take"}, [](const Call& call) -> Results {
    const at::Tensor x = call.tensor(0).reshape(-1);
    Need(call.tensor(1).scalar_type() == at::kLong);
    const at::Tensor y = NewTensor(call.tensor(1).sizes(), x.scalar_type());
    ops::Take(call, {ViewOf(x), call.view(1)}, ViewOf(y), 0);
    return {y};
  });
}

}  // namespace
}  // namespace cleat::glue
