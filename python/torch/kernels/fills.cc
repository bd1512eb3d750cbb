// Ops that write a tensor from numbers or positions.
#include <ATen/ScalarOps.h>
#include <ATen/native/RangeUtils.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

Results FillWithNumber(const Call& call) {
  const at::Tensor self = Unexpanded(call.tensor(0));
  if (call[1].isTensor()) {
    Need(call.tensor(1).dim() == 0);
    self.copy_(call.tensor(1));
    return {call[0]};
  }
  // On the CPU, so that a number that the type cannot hold gets PyTorch's treatment.
  const at::Tensor value =
      at::detail::scalar_tensor_static(call[1].toScalar(), self.scalar_type(), at::kCPU);
  if (!FindDType(self.scalar_type()) || self.dim() > Shape::kMaxRank) {
    self.copy_(value.to(self.device()));
  } else {
    ops::Fill(call, ViewOf(self), ScalarFor(value.item()));
  }
  return {call[0]};
}

Results FillWithRange(const Call& call) {
  const ScalarType type = call.GivenResult().scalar_type();
  const auto number = [&](size_t i) {
    const at::Scalar given = call[i].toScalar();
    const bool is_integer = !c10::isFloatingType(type) && given.isFloatingPoint() &&
                            given.toDouble() == std::trunc(given.toDouble());
    return is_integer ? at::Scalar(given.toLong()) : given;
  };
  const at::Scalar start = number(0);
  const at::Scalar end = call[1].toScalar();
  const at::Scalar step = number(2);
  const bool is_whole = start.isIntegral(true) && step.isIntegral(true);
  Need(type != at::kBool && (is_whole || c10::isFloatingType(type)));
  const int64_t count = type == at::kLong
                            ? at::native::compute_arange_size<int64_t>(start, end, step)
                            : at::native::compute_arange_size<double>(start, end, step);
  const at::Tensor result = call.Result({count}, type);
  ops::Formula formula({count});
  const DType wide = is_whole ? DType::kI64 : DTypeFor(WideType(type));
  formula.Store(ViewOf(result),
                ScalarFor(start) + Convert(formula.Position(), wide) * ScalarFor(step));
  ops::Map(call, std::move(formula));
  return {result};
}

// From both ends, so that each is exact.
Results FillEvenly(const Call& call) {
  const ScalarType type = call.GivenResult().scalar_type();
  const int64_t count = call[2].toInt();
  Need(c10::isFloatingType(type) && count >= 0);
  const at::Tensor result = call.Result({count}, type);
  const double start = call.real(0);
  const double end = call.real(1);
  if (count <= 1) return {result.fill_(start)};
  const double step = (end - start) / static_cast<double>(count - 1);
  ops::Formula formula({count});
  const DType wide = DTypeFor(WideType(type));
  const Expr position = formula.Position();
  formula.Store(ViewOf(result),
                Select(IsLess(position, count / 2), start + Convert(position, wide) * step,
                       end - Convert(count - 1 - position, wide) * step));
  ops::Map(call, std::move(formula));
  return {result};
}

Results FillIdentity(const Call& call) {
  const int64_t rows = call[0].toInt();
  const int64_t columns = call[call.size() - 1].toInt();
  Need(rows >= 0 && columns >= 0);
  const at::Tensor result = call.Result({rows, columns}, call.GivenResult().scalar_type());
  result.zero_().diagonal().fill_(1);
  return {result};
}

OpKernel KeepingTriangle(bool upper) {
  return [upper](const Call& call) -> Results {
    const at::Tensor self = call.tensor(0);
    Need(self.dim() >= 2);
    const at::Tensor result = call.Result(self.sizes(), self.scalar_type());
    ops::Formula formula(ShapeFor(self.sizes()));
    const Expr position = formula.Position();
    const Expr diagonal =
        Modulo(position, self.size(-1)) - Modulo(position / self.size(-1), self.size(-2));
    const int64_t last = call[1].toInt();
    const Expr is_dropped = upper ? IsLess(diagonal, last) : IsLess(last, diagonal);
    formula.Store(ViewOf(result), Select(is_dropped, 0, formula.Input(ViewOf(self))));
    ops::Map(call, std::move(formula));
    return {result};
  };
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"fill_.Scalar", "fill_.Tensor"}, FillWithNumber);
  Define({"arange.start_out"}, FillWithRange);
  Define({"linspace.out"}, FillEvenly);
  Define({"eye.out", "eye.m_out"}, FillIdentity);
  Define({"tril", "tril_", "tril.out"}, KeepingTriangle(/*upper=*/false));
  Define({"triu", "triu_", "triu.out"}, KeepingTriangle(/*upper=*/true));
  Define({"logspace.out"}, [](const Call& call) -> Results {
    Need(call.GivenResult().scalar_type() == WideType(call.GivenResult().scalar_type()));
    const at::Tensor y = FillEvenly(call)[0].toTensor();
    Transform(call, y, y, [&](Expr exponent) { return Power(call.real(3), exponent); });
    return {y};
  });
}

}  // namespace
}  // namespace cleat::glue
