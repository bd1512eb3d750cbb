// Math on tensors. Every function submits its work and returns without waiting.
//
// Operands share a device and broadcast as in NumPy. Mixed types give the wider one, a float beats
// an integer, and a plain number takes the tensor's type (f32, if it is a float beside integers).
// 16-bit floats are computed in f32. NaN propagates. A negative axis counts from the end.
//
// Where there is an `out`, a defined one receives the result, converted to its type, and is
// returned. It has the result's shape, and overlaps an operand only by being the same view. It
// takes no part in gradients: outside a NoGradScope, neither it nor an operand may require one.
//
// A wrong shape, type or device throws InvalidArgument before anything is written.
#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <variant>
#include <vector>

#include "cleat/tensor.h"

namespace cleat {

// A tensor or a plain number.
struct Operand {
  Operand(Tensor tensor) : value(std::move(tensor)) {}
  template <typename T>
  requires std::is_arithmetic_v<T> Operand(T number)
      : value(static_cast<std::conditional_t<std::is_integral_v<T>, int64_t, double>>(number)) {}

  std::variant<Tensor, double, int64_t> value;
};

// ---- Making and moving ----

Tensor Zeros(std::shared_ptr<Device> device, const Shape& shape, DType dtype = DType::kF32);

// Sets every element of `out` to `value`, broadcast.
Tensor Fill(const Tensor& out, const Operand& value);

// Copies between tensors of one shape on any devices and in any places, converting the type as Cast
// does. They may overlap. On OpenCL, whatever the host has to pack or unpack is done during the
// call; packed copies of one type between pinned and device memory never wait. Returns
// `destination`.
Tensor Copy(const Tensor& destination, const Tensor& source);

// Vectors of integers that choose along the first axis, on any device and in any place. Where one
// is undefined, the rows are taken in order.
struct RowIndices {
  Tensor gather = {};
  Tensor scatter = {};  // If it repeats a row, what that row receives is unspecified.
};

// As Copy, with destination[scatter[i]] = source[gather[i]]. Indices are checked on every run. One
// out of range leaves the row that it was for unspecified and touches nothing else, and the next
// wait or read throws InvalidArgument.
Tensor CopyRows(const Tensor& destination, const Tensor& source, const RowIndices& rows);

// These two return `x` itself if there is nothing to change. A float becomes an integer by
// truncating and saturating, with NaN becoming 0; integers wrap.
Tensor Cast(const Tensor& x, DType dtype);
Tensor To(const Tensor& x, std::shared_ptr<Device> device);

// ---- Views, which share storage with `x` ----

// One size may be -1, to be worked out. Copies if `x` is not row-major.
Tensor Reshape(const Tensor& x, const Shape& shape);
Tensor Transpose(const Tensor& x, int axis_a = -2, int axis_b = -1);

// Positions [begin, end) of an axis. As in Python, negative ones count from the end, and ones out
// of range are clipped.
Tensor Slice(const Tensor& x, int axis, int64_t begin, int64_t end);

// ---- Elementwise. Those from Divide on give f32 for integers. ----

Tensor Add(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Subtract(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Multiply(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Equal(const Operand& a, const Operand& b, const Tensor& out = {});  // Gives bool.
Tensor Negative(const Tensor& x, const Tensor& out = {});
Tensor Relu(const Tensor& x, const Tensor& out = {});
Tensor Divide(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Sqrt(const Tensor& x, const Tensor& out = {});
Tensor Exp(const Tensor& x, const Tensor& out = {});
Tensor Log(const Tensor& x, const Tensor& out = {});

inline Tensor operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return Subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return Multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return Divide(a, b); }
inline Tensor operator-(const Tensor& x) { return Negative(x); }

// ---- Reductions, which drop the axes that they fold ----

// One axis, a list of them, or by default all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list(Shape{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list(axes) {}
  explicit Axes(const Shape& axes) : list(axes) {}

  std::optional<Shape> list;
};

Tensor Sum(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});   // i64 for integers.
Tensor Mean(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});  // f32 for integers.

// Equal winners share the gradient.
Tensor Max(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor Min(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});

// The i64 position of the first winner, in row-major order of the folded axes. NaN wins.
Tensor ArgMax(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor ArgMin(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});

// ---- Products, of matrices with one floating-point type and any strides ----

// [m, k] by [k, n]. `out` has the operands' type, or f32 for 16-bit ones, and overlaps neither.
Tensor MatMul(const Tensor& a, const Tensor& b, const Tensor& out = {});

// c = alpha * a * b + beta * c. A factor of 0 means that its operands are not read. Returns `c`,
// which is an `out`.
Tensor Gemm(double alpha, const Tensor& a, const Tensor& b, double beta, const Tensor& c);

// x * Transpose(weight) + bias, for x[batch, in], weight[out, in] and, if defined, bias[out].
Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// ---- Losses ----

// The mean over rows of -log softmax(logits[row])[labels[row]], in f32 (f64 for f64 logits). A
// label outside [0, classes) gives NaN, and the next wait or read throws InvalidArgument.
Tensor CrossEntropy(const Tensor& logits, const Tensor& labels);

// ---- Random numbers, which fill and return `out` ----
// One seed gives the same uniforms and masks on every device, and normals within rounding. Each
// call, and each run of a Sequence that holds one, draws new numbers.

Tensor FillUniform(const Tensor& out, double low = 0, double high = 1);
Tensor FillNormal(const Tensor& out, double mean = 0, double deviation = 1);
Tensor FillBernoulli(const Tensor& out, double probability);  // Of 1. `out` may have any type.

// ---- Optimizers ----

// What Adam keeps. The first four have one shape and type; all but the gradients are updated.
struct AdamState {
  Tensor weights;
  Tensor gradients;
  Tensor mean;           // Starts at 0.
  Tensor variance;       // Starts at 0.
  Tensor corrections;    // Two elements, 1 - beta1^t and 1 - beta2^t. Starts at 0.
  Tensor learning_rate;  // Of shape []: a tensor, so that it can change between a Sequence's runs.
  Tensor rounded_weights;  // If defined, receives the new weights in its own type.
};

// One step of Adam (Kingma and Ba, 2015), in one pass over the weights.
void AdamUpdate(const AdamState& state, double beta1, double beta2, double epsilon);

// ---- Your own functions ----

// Returns `result`, which you computed from `inputs`, as part of the graph. `backward` takes the
// gradient of the result and returns one for each input, or an undefined tensor for none.
Tensor WithGradient(const Tensor& result, const std::vector<Tensor>& inputs,
                    std::function<std::vector<Tensor>(const Tensor&)> backward);

}  // namespace cleat
