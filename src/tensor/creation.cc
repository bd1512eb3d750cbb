// Tensors made from numbers, or by joining others.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cleat/ops/copy.h"
#include "tensor/copies.h"
#include "tensor/elementwise.h"

namespace cleat {

using internal::Aliasing;
using internal::Gradients;
using internal::Require;
using ops::Expr;

namespace {

// start + i * step. In f32 the two would cancel, and not every device has f64. So this counts in
// integers of a small unit, from the element nearest to 0, and rounds once.
Expr ProgressionInF32(ops::Formula& formula, int64_t count, double start, double step) {
  const auto last = static_cast<double>(std::max<int64_t>(count - 1, 0));
  const double middle = std::clamp(std::round(-start / step), 0.0, last);
  const double least = start + middle * step;
  int exponent = 0;
  std::frexp(std::max(std::fabs(start), std::fabs(start + last * step)), &exponent);
  const int unit = exponent - 61;
  const auto in_units = [&](double value) { return std::llround(std::ldexp(value, -unit)); };
  const Expr steps = formula.Position() - static_cast<int64_t>(middle);
  const Expr strides = steps * in_units(last > 0 ? step : 0);
  const Expr units = Convert(strides + in_units(least), DType::kI64, DType::kF32);
  // The unit itself may be outside f32's range, and the least element may be smaller than it.
  const Expr value = units * std::ldexp(1, unit / 2) * std::ldexp(1, unit - unit / 2);
  return Select(Convert(steps, DType::kI64, DType::kF32), value, least);
}

}  // namespace

Tensor Zeros(std::shared_ptr<Device> device, const Shape& shape, DType dtype) {
  return Fill(Tensor(std::move(device), shape, dtype), 0);
}

Tensor Identity(std::shared_ptr<Device> device, int64_t size, DType dtype) {
  Tensor result = Zeros(std::move(device), {size, size}, dtype);
  Fill(Aliasing(result, {result.block(), dtype, {size}, 0, {size + 1}}), 1);
  return result;
}

Tensor Arange(std::shared_ptr<Device> device, double start, double stop, double step, DType dtype) {
  const double count = std::max(std::ceil((stop - start) / step), 0.0);
  Require(step != 0 && std::isfinite(start + stop + step) && count < 0x1p59,
          "Arange: needs finite numbers, a step other than 0 and fewer than 2^59 steps, got {} to "
          "{} by {}",
          start, stop, step);
  const auto number = [&](double value) {
    if (IsFloating(dtype)) return ops::Scalar(value);
    Require(value == std::trunc(value) && std::fabs(value) < 0x1p63,
            "Arange: {} needs a whole start and step, got {} and {}", dtype, start, step);
    return ops::Scalar(static_cast<int64_t>(value));
  };
  Tensor result(std::move(device), {static_cast<int64_t>(count)}, dtype);
  const DType arithmetic = ArithmeticOf(dtype);
  ops::Formula formula(result.shape());
  if (arithmetic == DType::kF32) {
    formula.Store(result.view(), ProgressionInF32(formula, result.count(), start, step));
  } else {
    const Expr position = Convert(formula.Position(), DType::kI64, arithmetic);
    formula.Store(result.view(), position * number(step) + number(start));
  }
  ops::Map({result.device(), "Arange"}, std::move(formula));
  return result;
}

Tensor Fill(const Tensor& out, const Operand& value) {
  constexpr std::string_view kName = "Fill";
  internal::RequireDefined(kName, out);
  const Tensor* tensor = internal::TensorIn(value);
  internal::RequireOut(kName, out, out.shape(), {tensor});
  if (tensor != nullptr) {
    internal::RequireDefined(kName, *tensor);
    ops::Copy({out.device(), kName}, out.view(), tensor->view().BroadcastTo(out.shape(), kName));
  } else {
    ops::Fill(out.device(), out.view(), internal::NumberIn(value));
  }
  return out;
}

Tensor Concatenate(const std::vector<Tensor>& parts, int axis, const Tensor& out) {
  constexpr std::string_view kName = "Concatenate";
  Require(!parts.empty(), "{}: needs at least one tensor", kName);
  const Tensor& first = parts[0];
  internal::RequireDefined(kName, first);
  axis = internal::NormalizeAxis(kName, axis, first.rank());
  Shape shape = first.shape();
  DType dtype = first.dtype();
  std::vector<int64_t> starts = {0};
  std::vector<const Tensor*> inputs;
  for (const Tensor& part : parts) {
    internal::RequireSameDevice(kName, first, part);
    Shape expected = first.shape();
    if (part.rank() == first.rank()) expected[axis] = part.shape()[axis];
    Require(part.shape() == expected, "{}: shapes may differ only on axis {}, got {} and {}", kName,
            axis, first.view(), part.view());
    dtype = CommonType(dtype, part.dtype());
    starts.push_back(starts.back() + expected[axis]);
    inputs.push_back(&part);
  }
  shape[axis] = starts.back();
  Tensor result = internal::ResultTensor(kName, {&first}, shape, dtype, out);
  for (const Tensor& part : parts) {
    internal::RequireOut(kName, out, shape, {&part});
    internal::RequireApart(kName, result, part);
  }

  for (size_t i = 0; i < parts.size(); ++i) {
    internal::RunCopy(kName, Slice(result, axis, starts[i], starts[i + 1]), parts[i]);
  }
  if (IsFloating(dtype) && std::any_of(parts.begin(), parts.end(), internal::NeedsGrad)) {
    internal::Attach(kName, result, inputs, [=](const Tensor& dy, Gradients& gradients) {
      for (size_t i = 0; i + 1 < starts.size(); ++i) {
        gradients.Add(i, Slice(dy, axis, starts[i], starts[i + 1]));
      }
    });
  }
  return result;
}

namespace {

// How far each element of x's matrices lies above their main diagonal.
Tensor Diagonals(std::string_view op, const Tensor& x) {
  internal::RequireDefined(op, x);
  Require(x.rank() >= 2, "{}: needs matrices, got {}", op, x.view());
  const auto positions = [&](int axis) {
    return Arange(x.device(), 0, static_cast<double>(x.shape()[axis]), 1, DType::kI64);
  };
  return positions(x.rank() - 1) - Reshape(positions(x.rank() - 2), {x.shape()[x.rank() - 2], 1});
}

}  // namespace

Tensor LowerTriangle(const Tensor& x, int64_t diagonal) {
  const Tensor is_kept = LessEqual(Diagonals("LowerTriangle", x), diagonal);
  return Where(is_kept, x, Zeros(x.device(), {}, x.dtype()));
}

Tensor UpperTriangle(const Tensor& x, int64_t diagonal) {
  const Tensor is_kept = GreaterEqual(Diagonals("UpperTriangle", x), diagonal);
  return Where(is_kept, x, Zeros(x.device(), {}, x.dtype()));
}

Tensor Pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths, double value,
           const Tensor& out) {
  constexpr std::string_view kName = "Pad";
  internal::RequireDefined(kName, x);
  Require(std::cmp_equal(widths.size(), x.rank()), "{}: {} needs {} pairs of widths, got {}", kName,
          x.view(), x.rank(), widths.size());
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [before, after] = widths[axis];
    Require(std::min(before, after) >= 0 && std::max(before, after) < int64_t{1} << 59,
            "{}: widths must be in [0, 2^59), got {} and {} for axis {} of {}", kName, before,
            after, axis, x.view());
    shape[axis] += before + after;
  }
  const auto middle_of = [widths, inner = x.shape()](const Tensor& padded) {
    ops::View view = padded.view();
    for (int axis = 0; axis < inner.rank(); ++axis) {
      view = view.Sliced(axis, widths[axis].first, widths[axis].first + inner[axis]);
    }
    return Aliasing(padded, view);
  };
  const Tensor result = internal::ResultTensor(kName, {&x}, shape, x.dtype(), out);
  internal::RequireApart(kName, result, x);
  internal::RunCopy(kName, middle_of(Fill(result, value)), x);
  return internal::Differentiable(kName, result, {&x}, [&] {
    return [=](const Tensor& dy, Gradients& gradients) { gradients.Add(0, middle_of(dy)); };
  });
}

}  // namespace cleat
