// Writing elements by indices and masks. The same call gives the same bits, whatever indices
// repeat.
#include <torch/library.h>

#include <map>

#include "kernels/elementwise.h"
#include "kernels/indices.h"

namespace cleat::glue {
namespace {

using ops::ScatterOp;

// Sends `source` to the elements of `y` that a call's indices choose.
using Send = std::function<void(ScatterOp op, const at::Tensor& y, const at::Tensor& source)>;

at::Tensor Repeated(const at::Scalar& number, const at::Tensor& like, IntArrayRef sizes) {
  return like.new_full({}, number).expand(sizes);
}

// As cleat wants it: on the device, and apart from what is written.
at::Tensor SourceFor(const at::Tensor& y, const at::Tensor& source) {
  Need(source.scalar_type() == y.scalar_type());
  return source.is_alias_of(y) ? source.clone() : source.to(y.device());
}

// The result, which starts as `self`.
Results Combine(const Call& call, std::string_view reduction, bool includes_self,
                const at::Tensor& given, const Send& send) {
  static const std::map<std::string_view, ScatterOp> kOps = {
      {"", ScatterOp::kAssign},  {"add", ScatterOp::kAdd},           {"sum", ScatterOp::kAdd},
      {"mean", ScatterOp::kAdd}, {"multiply", ScatterOp::kMultiply}, {"prod", ScatterOp::kMultiply},
      {"amax", ScatterOp::kMax}, {"amin", ScatterOp::kMin}};
  const at::Tensor self = call.tensor(0);
  Need(kOps.contains(reduction) && FindDType(self.scalar_type()));
  const ScatterOp op = kOps.at(reduction);
  at::Tensor y = call.Result(self.sizes(), self.scalar_type());
  const at::Tensor source = SourceFor(y, given);
  if (!y.is_same(self)) y.copy_(self);
  if (!includes_self) {
    const bool chooses = op == ScatterOp::kMax || op == ScatterOp::kMin;
    send(ScatterOp::kAssign, y,
         chooses ? source : Repeated(op == ScatterOp::kAdd ? 0 : 1, y, source.sizes()));
  }
  send(op, y, source);
  if (reduction != "mean") return {y};
  const at::Tensor counts = NewTensor(y.sizes(), at::kLong).fill_(includes_self ? 1 : 0);
  send(ScatterOp::kAdd, counts, Repeated(1, counts, source.sizes()));
  return {y.is_floating_point() ? y.div_(counts.clamp_min_(1))
                                : y.floor_divide_(counts.clamp_min_(1))};
}

// For ops whose arguments are self, dim, index, a source or a number, and maybe reduce and
// include_self.
OpKernel Scattering(std::string_view fixed_reduction, bool by_slices) {
  return [=](const Call& call) {
    const at::Tensor self = call.tensor(0);
    const at::Tensor indices = call.tensor(2);
    const int axis = call.axis(1, self);
    at::Tensor source =
        call[3].isTensor() ? call.tensor(3) : Repeated(call[3].toScalar(), self, indices.sizes());
    const bool is_named = call.size() > 4 && call[4].isString();
    if (call.size() > 4 && !is_named && call.real(4) != 1) source = source.mul(call[4].toScalar());
    const auto send = [&](ScatterOp op, const at::Tensor& y, const at::Tensor& values) {
      if (!by_slices) {
        if (indices.numel() == 0) return;
        return ops::Scatter(
            call, op, {WithAnAxis(y), IndicesOf(indices), WithAnAxis(values), /*wraps=*/false},
            WithAnAxis(y), axis);
      }
      const ops::MultiIndexInputs inputs{
          WithAnAxis(y), {IndicesOf(indices)}, axis, /*wraps=*/false};
      Need(indices.dim() <= 1 && WithAnAxis(values).shape() == ops::TakeAtShape(inputs));
      ops::PutAt(call, op, inputs, WithAnAxis(values));
    };
    return Combine(call, is_named ? call[4].toStringView() : fixed_reduction,
                   call.size() < 6 || call[5].toBool(), source, send);
  };
}

Results FillSlices(const Call& call) {
  const at::Tensor self = call.tensor(0);
  Need(call.tensor(2).dim() <= 1 && (!call[3].isTensor() || call.tensor(3).dim() == 0));
  const at::Tensor value = call[3].isTensor() ? self.new_empty({}).copy_(call.tensor(3))
                                              : self.new_full({}, call[3].toScalar());
  ops::PutAt(call, ScatterOp::kAssign,
             {WithAnAxis(self), {IndicesOf(call.tensor(2))}, call.axis(1, self)}, ViewOf(value));
  return {self};
}

Results PutAtIndices(const Call& call) {
  const at::Tensor self = call.tensor(0);
  const c10::ArrayRef<c10::IValue> list = call[1].toListRef();
  const bool adds = call[3].toBool();
  at::Tensor values = call.tensor(2);
  // x[mask] = number needs no count, and so no wait.
  if (!adds && values.dim() == 0 && list.size() == 1 && list[0].isTensor()) {
    at::Tensor mask = list[0].toTensor();
    if (IsOnDevice(mask) && mask.scalar_type() == at::kBool && mask.dim() <= self.dim() &&
        self.sizes().slice(0, mask.dim()) == mask.sizes()) {
      while (mask.dim() < self.dim()) mask = mask.unsqueeze(-1);
      return {self.masked_fill_(mask, values)};
    }
  }
  values = SourceFor(self, values);
  const IndexList indices(self, list);
  ops::PutAt(call, adds ? ScatterOp::kAdd : ScatterOp::kAssign, indices.inputs(), ViewOf(values));
  return {self};
}

Results PutElements(const Call& call) {
  const at::Tensor self = call.tensor(0);
  const at::Tensor line = self.reshape(-1);
  const at::Tensor indices = call.tensor(1).reshape(-1);
  const at::Tensor source = SourceFor(self, call.tensor(2)).reshape(-1);
  Need(indices.scalar_type() == at::kLong && indices.numel() == source.numel());
  ops::PutAt(call, call[3].toBool() ? ScatterOp::kAdd : ScatterOp::kAssign,
             {ViewOf(line), {ViewOf(indices)}}, ViewOf(source));
  return {line.is_alias_of(self) ? self : self.copy_(line.view(self.sizes()))};
}

Results ScatterByMask(const Call& call) {
  const at::Tensor self = call.tensor(0);
  Need(call.tensor(1).scalar_type() == at::kBool);
  const at::Tensor source = SourceFor(self, call.tensor(2)).reshape(-1);
  ops::MaskedScatter(call, {ViewOf(self), call.view(1)}, ViewOf(source), ViewOf(self));
  return {self};
}

Results EmbeddingBackward(const Call& call) {
  at::Tensor dy = call.tensor(0);
  const at::Tensor indices = call.tensor(1);
  Need(dy.dim() >= 1);
  if (call[4].toBool())
    dy = dy.div(indices.flatten().bincount().take(indices.to(at::kLong)).unsqueeze(-1));
  const at::Tensor table = NewTensor({call[2].toInt(), dy.size(-1)}, dy.scalar_type());
  ops::EmbedBackward(call, {ViewOf(dy), ViewOf(indices)}, ViewOf(table));
  if (const int64_t padding = call[3].toInt(); padding >= 0) table.select(0, padding).zero_();
  return {table};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  DefineForms("scatter", 1, Scattering("", /*by_slices=*/false));
  DefineForms("scatter_add", 1, Scattering("add", /*by_slices=*/false));
  DefineForms("scatter_reduce", 1, Scattering("", /*by_slices=*/false));
  DefineForms("index_copy", 1, Scattering("", /*by_slices=*/true));
  DefineForms("index_add", 1, Scattering("add", /*by_slices=*/true));
  DefineForms("index_reduce", 1, Scattering("", /*by_slices=*/true));
  Define({"index_fill_.int_Scalar", "index_fill_.int_Tensor"}, FillSlices);
  Define({"_index_put_impl_"}, PutAtIndices);
  Define({"put_"}, PutElements);
  Define({"masked_scatter_"}, ScatterByMask);
  Define({"embedding_dense_backward"}, EmbeddingBackward);
}

}  // namespace
}  // namespace cleat::glue
