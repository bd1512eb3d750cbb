#include "tape.h"

#include <utility>

namespace own {

Array Array::New(cleat::Device& device, const Shape& shape, DType dtype) {
  const cleat::SharedBlock block = device.NewSharedBlock(shape.count() * SizeOf(dtype));
  const cleat::Strides strides = shape.rank() == 4 ? ops::ChannelsLastStrides(shape) : Shape{};
  return {block, ops::View(block.get(), dtype, shape, 0, strides)};
}

Variable Tape::Push(Array result, std::function<void(const Array&)> backward) {
  entries_.push_back({std::make_shared<Node>(Node{std::move(result)}), std::move(backward)});
  return entries_.back().result;
}

ops::Gradient Tape::GradientOf(const Variable& x) {
  if (!x || x->is_constant) return {};  // What is left out is not computed.
  if (!x->gradient.defined()) {
    return x->parts.emplace_back(Array::New(device_, x->value.shape())).view;
  }
  // The first use of a parameter overwrites the last step's gradient, and a tied use adds to it.
  return std::exchange(x->has_gradient, true) ? ops::Accumulate(x->gradient) : x->gradient;
}

void Tape::Backward() {
  for (; !entries_.empty(); entries_.pop_back()) {
    const auto& [result, backward] = entries_.back();
    if (!result->parts.empty()) backward(Total(result->parts));
  }
}

Array Tape::Total(const std::vector<Array>& parts) {
  if (parts.size() == 1) return parts[0];
  Array total = Array::New(device_, parts[0].shape());
  ops::Formula f(total.shape());
  ops::Expr sum = f.Input(parts[0].view);
  for (size_t i = 1; i < parts.size(); ++i) sum = sum + f.Input(parts[i].view);
  f.Store(total.view, sum);
  ops::Map(device_, f);
  return total;
}

}  // namespace own
