// Math on tensors. Every function submits its work and returns without waiting.
//
// Operands share a device and broadcast as in NumPy. Mixed types give the wider one, a float beats
// an integer, and a plain number takes the tensor's type (f32, if it is a float beside integers).
// 16-bit floats are computed in f32, and see ArithmeticScope. NaN propagates. A negative axis
// counts from the end. A function means what NumPy's of that name does, or else PyTorch's, except
// that an axis comes before indices, and Transpose swaps two axes.
// New results are row-major, except that elementwise functions and Cast keep images channels-last.
//
// Where there is an `out`, a defined one receives the result, converted to its type, and is
// returned. An elementwise floating-point result goes there straight from the arithmetic type.
// `out` has the result's shape. In an elementwise function, it shares elements with an operand only
// by being the same view. In the others even their ranges of addresses must not meet, as those of
// two column slices of one matrix do. It takes no part in gradients: outside a NoGradScope, neither
// it nor an operand may require one.
//
// A wrong shape, type or device throws InvalidArgument before anything is written.
#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "cleat/ops/cross_entropy.h"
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
Tensor Identity(std::shared_ptr<Device> device, int64_t size, DType dtype = DType::kF32);

// start, start + step, ..., up to but not including stop. An integer type takes whole numbers.
Tensor Arange(std::shared_ptr<Device> device, double start, double stop, double step = 1,
              DType dtype = DType::kF32);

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
// wait or read throws OutOfRange.
Tensor CopyRows(const Tensor& destination, const Tensor& source, const RowIndices& rows);

// These two return `x` itself if there is nothing to change. A float becomes an integer by
// truncating and saturating, with NaN becoming 0; integers wrap.
Tensor Cast(const Tensor& x, DType dtype);
Tensor To(const Tensor& x, std::shared_ptr<Device> device);

// Joins tensors that differ only along `axis`. `out` overlaps none of them.
Tensor Concatenate(const std::vector<Tensor>& parts, int axis = 0, const Tensor& out = {});

// `widths` has, for each axis, how many positions of `value` go before and after it.
Tensor Pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
           double value = 0, const Tensor& out = {});

// Zeros above, or below, a diagonal of each matrix. 0 is the main one, and 1 the next above it.
Tensor LowerTriangle(const Tensor& x, int64_t diagonal = 0);
Tensor UpperTriangle(const Tensor& x, int64_t diagonal = 0);

// ---- Indexing ----
// Indices are integers, and negative ones count from the end. One out of range reads 0 and writes
// nothing, and the next wait or read throws OutOfRange. Sums repeat bit for bit.

// For axis 0, result[i][j] = x[indices[i][j]][j]. `indices` has x's rank, and is no larger than x
// on the other axes. The result has its shape.
Tensor Gather(const Tensor& x, int axis, const Tensor& indices, const Tensor& out = {});

// Whole slices of `x`, as for an embedding. The axes of `indices` take the place of `axis`.
Tensor Take(const Tensor& x, int axis, const Tensor& indices, const Tensor& out = {});

// The reverse of Gather: `x`, with result[indices[i][j]][j] += source[i][j] for axis 0. `source`
// has x's type and is no smaller than `indices`. `out` may be `x`.
Tensor ScatterAdd(const Tensor& x, int axis, const Tensor& indices, const Tensor& source,
                  const Tensor& out = {});

// The coordinates of the elements that are not 0, as i64[count, x's rank]. It waits for that count.
Tensor Nonzero(const Tensor& x);

// ---- Order along an axis, in which NaN is the largest and equal elements keep their places ----

Tensor Sort(const Tensor& x, int axis = -1, bool descending = false);
Tensor ArgSort(const Tensor& x, int axis = -1, bool descending = false);

// For each value, the i64 count of the elements of an ascending vector that are less, or with
// `counts_equal` at most equal.
Tensor SearchSorted(const Tensor& sorted, const Tensor& values, bool counts_equal = false);

Tensor CumulativeSum(const Tensor& x, int axis = -1);  // i64 for integers.

// ---- Views, which share storage with `x` ----

// One size may be -1, to be worked out. Copies if x's strides cannot express the new shape.
Tensor Reshape(const Tensor& x, const Shape& shape);
Tensor Transpose(const Tensor& x, int axis_a = -2, int axis_b = -1);
Tensor Permute(const Tensor& x, const Shape& axes);  // Axis i of the result is axes[i] of `x`.

// Repeats `x` to fill `shape`, as broadcasting does. A size of -1 keeps x's own.
Tensor Expand(const Tensor& x, const Shape& shape);

// Every step-th of positions [begin, end) of an axis. As in Python, negative ones count from the
// end, and ones out of range are clipped. `step` is positive.
Tensor Slice(const Tensor& x, int axis, int64_t begin, int64_t end, int64_t step = 1);

// ---- Elementwise ----
// Multiply is also the Hadamard product. Add(matrix, vector) adds to every row, and
// Add(matrix, Reshape(vector, {-1, 1})) to every column.

Tensor Add(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Subtract(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Multiply(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Maximum(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Minimum(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Clip(const Tensor& x, const Operand& low, const Operand& high, const Tensor& out = {});
Tensor Where(const Tensor& condition, const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Negative(const Tensor& x, const Tensor& out = {});
Tensor Abs(const Tensor& x, const Tensor& out = {});
Tensor Sign(const Tensor& x, const Tensor& out = {});
Tensor Floor(const Tensor& x, const Tensor& out = {});
Tensor Ceil(const Tensor& x, const Tensor& out = {});
Tensor Round(const Tensor& x, const Tensor& out = {});  // Halves go to the even neighbour.

// Python's // and %: the remainder has the sign of `b`. For integers, both are 0 where `b` is.
Tensor FloorDivide(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Remainder(const Operand& a, const Operand& b, const Tensor& out = {});

// Integers wrap, and for them a negative exponent gives the truncated reciprocal, or 0 for 0.
Tensor Power(const Operand& base, const Operand& exponent, const Tensor& out = {});

// These give f32 for integers.
Tensor Divide(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Sqrt(const Tensor& x, const Tensor& out = {});
Tensor Exp(const Tensor& x, const Tensor& out = {});
Tensor Expm1(const Tensor& x, const Tensor& out = {});
Tensor Log(const Tensor& x, const Tensor& out = {});
Tensor Log1p(const Tensor& x, const Tensor& out = {});
Tensor Sin(const Tensor& x, const Tensor& out = {});
Tensor Cos(const Tensor& x, const Tensor& out = {});
Tensor Tanh(const Tensor& x, const Tensor& out = {});
Tensor Erf(const Tensor& x, const Tensor& out = {});

// For integers and bools. A shift by more than the type's bits, or by less than 0, moves them all
// out.
Tensor BitwiseAnd(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor BitwiseOr(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor BitwiseXor(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor BitwiseInvert(const Tensor& x, const Tensor& out = {});
Tensor LeftShift(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor RightShift(const Operand& a, const Operand& b, const Tensor& out = {});

// These give bool. To logic, everything but 0 is true.
Tensor Equal(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor NotEqual(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Less(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor LessEqual(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor Greater(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor GreaterEqual(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor LogicalAnd(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor LogicalOr(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor LogicalXor(const Operand& a, const Operand& b, const Tensor& out = {});
Tensor LogicalNot(const Tensor& x, const Tensor& out = {});
Tensor IsNan(const Tensor& x, const Tensor& out = {});
Tensor IsInf(const Tensor& x, const Tensor& out = {});
Tensor IsFinite(const Tensor& x, const Tensor& out = {});

inline Tensor operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return Subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return Multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return Divide(a, b); }
inline Tensor operator-(const Tensor& x) { return Negative(x); }

// ---- Activations. All but Relu give f32 for integers. ----

Tensor Relu(const Tensor& x, const Tensor& out = {});
Tensor LeakyRelu(const Tensor& x, double slope = 0.01, const Tensor& out = {});
Tensor Elu(const Tensor& x, double alpha = 1, const Tensor& out = {});
Tensor Sigmoid(const Tensor& x, const Tensor& out = {});
Tensor Softsign(const Tensor& x, const Tensor& out = {});
Tensor Softplus(const Tensor& x, const Tensor& out = {});
Tensor Gaussian(const Tensor& x, const Tensor& out = {});  // exp(-x * x)
Tensor Silu(const Tensor& x, const Tensor& out = {});
Tensor Gelu(const Tensor& x, const Tensor& out = {});      // Exact, through erf.
Tensor GeluTanh(const Tensor& x, const Tensor& out = {});  // The approximation that GPT-2 uses.
Tensor Softmax(const Tensor& x, int axis = -1, const Tensor& out = {});
Tensor LogSoftmax(const Tensor& x, int axis = -1, const Tensor& out = {});

// Multiplies each element by 0 with this probability, and otherwise by 1 / (1 - probability).
Tensor Dropout(const Tensor& x, double probability, const Tensor& out = {});

// ---- Reductions, which drop the axes that they reduce unless those are Kept ----

// One axis, a list of them, or by default all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list(Shape{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list(axes) {}
  explicit Axes(const Shape& axes) : list(axes) {}

  std::optional<Shape> list;
  bool kept = false;
};

// The reduced axes stay, with a size of 1, so that the result broadcasts: x - Mean(x, Kept(1)).
inline Axes Kept(Axes axes) {
  axes.kept = true;
  return axes;
}

Tensor Sum(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});  // i64 for integers.

// These give f32 for integers. Variance divides by the count less `correction`. Norm's `order` is 1
// or 2, and it takes the reduced elements as one vector.
Tensor Mean(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor Variance(const Tensor& x, const Axes& axes = {}, int64_t correction = 0,
                const Tensor& out = {});
Tensor StandardDeviation(const Tensor& x, const Axes& axes = {}, int64_t correction = 0,
                         const Tensor& out = {});
Tensor Norm(const Tensor& x, const Axes& axes = {}, int order = 2, const Tensor& out = {});

// Equal winners share the gradient.
Tensor Max(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor Min(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});

// The i64 position of the first winner, in row-major order of the reduced axes. NaN wins.
Tensor ArgMax(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor ArgMin(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});

// These give bool.
Tensor All(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});
Tensor Any(const Tensor& x, const Axes& axes = {}, const Tensor& out = {});

// ---- Matmuls, of operands with one type and any strides ----
// For a transposed operand, pass the view: MatMul(a, Transpose(b)).

// [..., m, k] by [..., k, n], with the leading axes broadcast. A vector counts as one row on the
// left and one column on the right, and that axis is dropped. `out` overlaps neither operand.
Tensor MatMul(const Tensor& a, const Tensor& b, const Tensor& out = {});

Tensor Dot(const Tensor& a, const Tensor& b, const Tensor& out = {});    // Of two vectors.
Tensor Outer(const Tensor& a, const Tensor& b, const Tensor& out = {});  // Of two vectors.

// x * Transpose(weight) + bias, for x[..., in], weight[out, in] and, if defined, bias[out]. The
// product is stored, and so rounded, before the bias is added.
Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Tensor& out = {});

// As in BLAS, these update and return their last argument, which is a floating-point `out`. A
// factor of 0 means that what it multiplies is not read, so a NaN there is not passed on.
Tensor Gemm(double alpha, const Tensor& a, const Tensor& b, double beta,
            const Tensor& c);                                 // c = alpha * MatMul(a, b) + beta * c
Tensor Axpy(double alpha, const Tensor& x, const Tensor& y);  // y += alpha * x, broadcast
Tensor Scale(double alpha, const Tensor& x);                  // x *= alpha

// ---- Losses, in f32 (f64 for f64 inputs) ----

struct LossOptions {
  // Multiply the losses. Their axes line up with the first ones, so a vector has one for each
  // sample. They get no gradient.
  Tensor weights = {};
  Reduction reduction = Reduction::kMean;
};

// |prediction - target|, and its square, for one shape. A mean divides by the sum of the weights.
Tensor AbsoluteError(const Tensor& prediction, const Tensor& target,
                     const LossOptions& options = {});
Tensor SquaredError(const Tensor& prediction, const Tensor& target,
                    const LossOptions& options = {});

// The binary cross-entropy of Sigmoid(logits) against a target in [0, 1] of the same shape. As in
// PyTorch, this mean divides by the count, whatever the weights.
Tensor SigmoidCrossEntropy(const Tensor& logits, const Tensor& target,
                           const LossOptions& options = {});

// -log softmax(logits[row])[labels[row]], for logits[rows, classes]. A row with `ignored_label`
// counts for nothing, and a mean divides by the sum of the other rows' weights. Any other label
// outside [0, classes) gives a NaN loss and no gradient, and the next wait or read throws
// OutOfRange.
Tensor CrossEntropy(const Tensor& logits, const Tensor& labels, const LossOptions& options = {},
                    std::optional<int64_t> ignored_label = std::nullopt);

// The same for rows that have been through LogSoftmax. A label out of range is reported alike.
Tensor NegativeLogLikelihood(const Tensor& log_probabilities, const Tensor& labels,
                             const LossOptions& options = {},
                             std::optional<int64_t> ignored_label = std::nullopt);

// The sum of |x|, and of x^2. `weights` are as in LossOptions.
Tensor L1Penalty(const Tensor& x, const Tensor& weights = {});
Tensor L2Penalty(const Tensor& x, const Tensor& weights = {});

// ---- Random numbers, which fill and return `out` ----
// One seed gives the same uniforms and masks on every device, and normals within rounding. Each
// call, and each run of a Sequence that holds one, draws new numbers.

Tensor FillUniform(const Tensor& out, double low = 0, double high = 1);
Tensor FillNormal(const Tensor& out, double mean = 0, double deviation = 1);
Tensor FillBernoulli(const Tensor& out, double probability);  // Of 1. `out` may have any type.

// For weights of shape [outputs, inputs, ...]. Glorot's variance is gain^2 * 2 / (fan in + fan
// out), and He's is gain^2 * 2 / fan in.
Tensor FillGlorotUniform(const Tensor& out, double gain = 1);
Tensor FillGlorotNormal(const Tensor& out, double gain = 1);
Tensor FillHeUniform(const Tensor& out, double gain = 1);
Tensor FillHeNormal(const Tensor& out, double gain = 1);

// ---- Your own functions ----

// Returns `result`, which you computed from `inputs`, as part of the graph. `backward` takes the
// gradient of the result and returns one for each input, or an undefined tensor for none. List
// the tensors that it reads in `saved`, and Backward throws if one has been written meanwhile.
Tensor WithGradient(const Tensor& result, const std::vector<Tensor>& inputs,
                    std::function<std::vector<Tensor>(const Tensor&)> backward,
                    const std::vector<Tensor>& saved = {});

}  // namespace cleat
