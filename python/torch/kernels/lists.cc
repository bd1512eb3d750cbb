// Ops on lists of tensors that are not elementwise: joining, copying and norms.
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

ops::Formula Copying(const ops::View& destination, const ops::View& source) {
  ops::Formula formula(destination.shape());
  formula.Store(destination, formula.Input(source));
  return formula;
}

Results Join(const Call& call) {
  std::vector<at::Tensor> parts = call[0].toTensorVector();
  const at::Tensor out = call.GivenResult();
  Need(!parts.empty());
  ScalarType type = parts[0].scalar_type();
  for (const at::Tensor& part : parts) type = c10::promoteTypes(type, part.scalar_type());
  Need(!out.defined() || c10::canCast(type, out.scalar_type()));
  if (out.defined()) type = out.scalar_type();
  const auto is_skipped = [](const at::Tensor& part) { return part.sizes() == IntArrayRef{0}; };
  std::erase_if(parts, is_skipped);
  if (parts.empty()) return {call.Result({0}, type)};
  Need(parts[0].dim() > 0);
  const int axis = call.axis(1, parts[0]);
  at::DimVector sizes(parts[0].sizes());
  at::MemoryFormat format = parts[0].suggest_memory_format();
  int64_t length = 0;
  bool is_plain = FindDType(type) && sizes.size() <= Shape::kMaxRank;
  for (const at::Tensor& part : parts) {
    Need(part.dim() == parts[0].dim() && !(out.defined() && part.is_alias_of(out)));
    length += sizes[axis] = part.size(axis);
    Need(part.sizes().equals(sizes));
    if (part.suggest_memory_format() != format) format = at::MemoryFormat::Contiguous;
    is_plain = is_plain && FindDType(part.scalar_type()) && !part.is_neg();
  }
  sizes[axis] = length;
  const at::Tensor y = call.Result(sizes, type, 0, format);
  std::vector<ops::Formula> copies;
  int64_t begin = 0;
  for (const at::Tensor& part : parts) {
    const int64_t end = begin + part.size(axis);
    if (is_plain) copies.push_back(Copying(ViewOf(y).Sliced(axis, begin, end), ViewOf(part)));
    if (!is_plain) y.slice(axis, begin, end).copy_(part);
    begin = end;
  }
  ops::Map(call, std::move(copies));
  return {y};
}

Results CopyEach(const Call& call) {
  Need(call.schema().returns().empty());
  const std::vector<at::Tensor> destinations = call[0].toTensorVector();
  const std::vector<at::Tensor> sources = call[1].toTensorVector();
  Need(destinations.size() == sources.size());
  std::vector<ops::Formula> copies;
  copies.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i)
    copies.push_back(Copying(ViewOf(destinations[i]), ViewOf(sources[i])));
  ops::Map(call, std::move(copies));
  NoteWrites(destinations);
  return {};
}

Results NormOfEach(const Call& call) {
  const std::vector<at::Tensor> xs = call[0].toTensorVector();
  std::vector<ops::View> views;
  for (const at::Tensor& x : xs) {
    Need(x.numel() > 0 || !std::isinf(call.real(1)));
    views.push_back(ViewOf(x));
  }
  const ScalarType type = call[2].toOptional<ScalarType>().value_or(xs[0].scalar_type());
  Need(c10::promoteTypes(xs[0].scalar_type(), type) == type &&
       WideType(type) == WideType(xs[0].scalar_type()));
  const at::Tensor norms = NewTensor({std::ssize(xs)}, type);
  ops::Norms(call, views, ViewOf(norms), call.real(1));
  return {norms.unbind()};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"cat", "cat.out"}, Join);
  DefineForeach("copy", CopyEach);
  DefineForeach("norm", NormOfEach);
}

}  // namespace
}  // namespace cleat::glue
