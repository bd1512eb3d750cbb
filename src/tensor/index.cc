#include "cleat/ops/index.h"

#include "cleat/ops/masks.h"
#include "cleat/transformers.h"
#include "tensor/autograd.h"

namespace cleat {

using internal::Differentiable;
using internal::Gradients;
using internal::ResultTensor;
using internal::Saved;

namespace {

// Attaches backward(device, inputs, dx), which adds to the gradient of the table `x` in place.
template <typename Backward>
Tensor Chosen(std::string_view op, const Tensor& y, const Tensor& x, const Tensor& indices,
              const Backward& backward) {
  return Differentiable(op, y, {&x}, [&] {
    return [=, saved = Saved(op, indices)](const Tensor& dy, Gradients& gradients) {
      const ops::IndexBackwardInputs inputs{.dy = dy.view(), .indices = saved.view()};
      backward(dy.device(), inputs, ops::Accumulate(gradients.Accumulator(0).view()));
    };
  });
}

}  // namespace

Tensor Gather(const Tensor& x, int axis, const Tensor& indices, const Tensor& out) {
  constexpr std::string_view kName = "Gather";
  internal::RequireSameDevice(kName, x, indices);
  const Tensor y = ResultTensor(kName, {&x}, indices.shape(), x.dtype(), out);
  ops::Gather(x.device(), {x.view(), indices.view()}, y.view(), axis);
  return Chosen(kName, y, x, indices,
                [axis](const auto&... operands) { ops::GatherBackward(operands..., axis); });
}

Tensor Take(const Tensor& x, int axis, const Tensor& indices, const Tensor& out) {
  constexpr std::string_view kName = "Take";
  internal::RequireSameDevice(kName, x, indices);
  const ops::IndexInputs inputs{x.view(), indices.view()};
  const Tensor y = ResultTensor(kName, {&x}, TakeShape(inputs, axis), x.dtype(), out);
  ops::Take(x.device(), inputs, y.view(), axis);
  return Chosen(kName, y, x, indices,
                [axis](const auto&... operands) { ops::TakeBackward(operands..., axis); });
}

Tensor Embed(const Tensor& table, const Tensor& indices) {
  constexpr std::string_view kName = "Embed";
  internal::RequireSameDevice(kName, table, indices);
  const ops::IndexInputs inputs{table.view(), indices.view()};
  const Tensor y(table.device(), TakeShape(inputs, 0, kName), table.dtype());
  ops::Embed(table.device(), inputs, y.view());
  return Chosen(kName, y, table, indices, &ops::EmbedBackward);
}

Tensor Nonzero(const Tensor& x) {
  internal::RequireDefined("Nonzero", x);
  Tensor y(x.device(), {Sum(NotEqual(x, 0)).Item<int64_t>(), x.rank()}, DType::kI64);
  ops::Nonzero(x.device(), x.view(), y.view());
  return y;
}

Tensor ScatterAdd(const Tensor& x, int axis, const Tensor& indices, const Tensor& source,
                  const Tensor& out) {
  constexpr std::string_view kName = "ScatterAdd";
  internal::RequireSameDevice(kName, x, indices);
  internal::RequireSameDevice(kName, x, source);
  const Tensor y = ResultTensor(kName, {&x, &source}, x.shape(), x.dtype(), out);
  ops::ScatterAdd(x.device(), {x.view(), indices.view(), source.view()}, y.view(), axis);
  return Differentiable(kName, y, {&x, &source}, [&] {
    return [=, saved = Saved(kName, indices)](const Tensor& dy, Gradients& gradients) {
      gradients.Add(0, dy);
      if (!gradients.needed(1)) return;
      ops::ScatterAddBackward(dy.device(), {.dy = dy.view(), .indices = saved.view()},
                              gradients.Destination(1), axis);
    };
  });
}

}  // namespace cleat
