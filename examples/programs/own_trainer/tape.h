// A tensor class and a tape of our own. Of cleat they need only a device, its blocks and views.
#pragma once

#include <cleat/ops.h>

#include <functional>
#include <memory>
#include <vector>

namespace own {

namespace ops = cleat::ops;
using cleat::DType;
using cleat::Shape;

// A view, and a share in the block that keeps it alive.
struct Array {
  // Uninitialised. Images get their channels last, where convolutions are fastest.
  static Array New(cleat::Device& device, const Shape& shape, DType dtype = DType::kF32);

  const Shape& shape() const { return view.shape(); }

  cleat::SharedBlock block;
  ops::View view;
};

// An array that may take part in a gradient.
struct Node {
  Array value;
  bool is_constant = false;  // As a batch is.

  // A parameter's gradient has a place in the arena.
  ops::View gradient = {};
  bool has_gradient = false;

  // That of any other node comes in parts, one from each of its uses.
  std::vector<Array> parts = {};
};

using Variable = std::shared_ptr<Node>;

class Tape {
 public:
  explicit Tape(cleat::Device& device) : device_(device) {}

  cleat::Device& device() const { return device_; }

  // Makes a variable of a function's result. Later, `backward` is called with its gradient.
  Variable Push(Array result, std::function<void(const Array& dy)> backward);

  // Where a backward op is to put its part of x's gradient.
  ops::Gradient GradientOf(const Variable& x);

  // Calls the backward functions from the last to the first, and forgets them.
  void Backward();

 private:
  struct Entry {
    Variable result;
    std::function<void(const Array&)> backward;
  };

  Array Total(const std::vector<Array>& parts);

  cleat::Device& device_;
  std::vector<Entry> entries_;
};

}  // namespace own
