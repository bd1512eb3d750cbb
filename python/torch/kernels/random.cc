#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <cmath>
#include <numbers>

#include "kernels/elementwise.h"
#include "runtime/generator.h"

namespace cleat::glue {
namespace {

std::optional<at::Generator> GeneratorOf(const Call& call) {
  return call[call.size() - 1].toOptional<at::Generator>();
}

// For an op in place.
OpKernel Drawing(const std::function<void(const Call&, const ops::View&)>& fill) {
  return [fill](const Call& call) -> Results {
    const DrawingFrom generator(GeneratorOf(call));
    fill(call, call.view(0));
    return {call[0]};
  };
}

OpKernel Drawing(Expr (*draw)(const Call&, ops::Formula&)) {
  return Drawing([draw](const Call& call, const ops::View& y) {
    ops::Formula formula(y.shape());
    formula.Store(y, draw(call, formula));
    ops::Map(call, std::move(formula));
  });
}

// In (0, 1), so that its logarithm is neither 0 nor infinite.
Expr OpenUniform(const Call& call, ops::Formula& formula) {
  const DType type = DTypeFor(WideType(call.tensor(0).scalar_type()));
  const Expr coarse = formula.Uniform(type);
  const double step = type == DType::kF64 ? 0x1p-53 : 0x1p-24;
  return Minimum(coarse + (formula.Uniform(type) + step) * step, 1 - step);
}

Expr DrawExponential(const Call& call, ops::Formula& formula) {
  Need(call.tensor(0).is_floating_point() && call.real(1) > 0);
  return Log1p(-OpenUniform(call, formula)) / -call.real(1);
}

Expr DrawCauchy(const Call& call, ops::Formula& formula) {
  Need(call.tensor(0).is_floating_point() && call.real(2) > 0);
  const Expr angle = (OpenUniform(call, formula) - 0.5) * std::numbers::pi;
  return call.real(1) + call.real(2) * Sin(angle) / Cos(angle);
}

Expr DrawGeometric(const Call& call, ops::Formula& formula) {
  Need(call.real(1) > 0 && call.real(1) < 1);
  return RoundUp(Log(OpenUniform(call, formula)) / std::log1p(-call.real(1)));
}

// As on other devices, ranges past what the type holds exactly are left to the CPU, which says so.
Expr DrawInteger(const Call& call, ops::Formula& formula) {
  const DTypeInfo& type = DTypeInfoOf(call.view(0).dtype());
  const int64_t end = int64_t{1} << std::min(type.digits, 62);
  const int64_t low = call.size() == 4 ? call[1].toInt() : 0;
  Need(call.size() > 2 && !call[call.size() - 2].isNone());
  const int64_t high = call[call.size() - 2].toInt();
  const bool is_signed = type.kind == DTypeKind::kSigned || type.kind == DTypeKind::kFloating;
  // The remainder of 63 bits is even enough for such a range.
  Need(low < high && high <= end && low >= (is_signed ? -end : 0) &&
       high - 1 - low < int64_t{1} << 40);
  return Modulo(formula.RandomBits(), high - low) + low;
}

Results DrawByProbabilities(const Call& call) {
  const at::Tensor probabilities = call.tensor(1).to(call.tensor(0).device());
  Need(probabilities.is_floating_point());
  const DrawingFrom generator(GeneratorOf(call));
  ops::Formula formula(call.view(0).shape());
  const Expr probability = formula.Input(ViewOf(probabilities));
  formula.Store(call.view(0), IsLess(formula.Uniform(probability.type()), probability));
  ops::Map(call, std::move(formula));
  return {call[0]};
}

// The mean and the deviation are tensors or numbers.
Results DrawAround(const Call& call) {
  const at::Tensor like = call.tensor(call[0].isTensor() ? 0 : 1);
  const auto operand = [&](size_t i) {
    return call[i].isTensor() ? call.tensor(i) : like.new_full({}, call.real(i));
  };
  const at::Tensor mean = operand(0);
  const at::Tensor deviation = operand(1);
  Need(like.is_floating_point() && mean.dtype() == deviation.dtype() &&
       (call[1].isTensor() ? deviation.ge(0).all().item<bool>() : call.real(1) >= 0));
  const at::Tensor y =
      call.Result(at::infer_size_dimvector(mean.sizes(), deviation.sizes()), like.scalar_type());
  return {y.copy_(mean.addcmul(at::empty_like(y).normal_(0, 1, GeneratorOf(call)), deviation))};
}

Results DrawClasses(const Call& call) {
  const at::Tensor weights = call.tensor(0);
  const int64_t count = call[1].toInt();
  Need((weights.dim() == 1 || weights.dim() == 2) && count > 0);
  at::DimVector sizes(weights.sizes());
  sizes.back() = count;
  const at::Tensor y = call.Result(sizes, at::kLong);
  const auto rows = [](const at::Tensor& x) {
    return x.dim() == 1 ? ViewOf(x).WithAxis(0) : ViewOf(x);
  };
  const DrawingFrom generator(GeneratorOf(call));
  ops::Multinomial(call, rows(weights), rows(y), call[2].toBool());
  return {y};
}

Results DrawPermutation(const Call& call) {
  const int64_t count = call[0].toInt();
  const ScalarType type = call.GivenResult().scalar_type();
  Need(count >= 0 && (type == at::kLong || (type == at::kInt && count <= INT32_MAX)));
  const at::Tensor y = call.Result({count}, type);
  const at::Tensor keys = NewTensor({count}, at::kLong);
  const DrawingFrom generator(GeneratorOf(call));
  ops::Formula formula({count});
  formula.Store(ViewOf(keys), formula.RandomBits());
  ops::Map(call, std::move(formula));
  ops::Sort(call, ViewOf(keys), {.indices = ViewOf(y)});
  return {y};
}

Results DropElements(const Call& call) {
  const at::Tensor x = call.tensor(0);
  Need(call[2].isNone() || call[2].toBool());
  const at::Tensor y = at::empty_like(x);
  const at::Tensor mask = at::empty_like(x, at::kBool);
  // Numbers are drawn in row-major order, which for these views is that of memory.
  const Shape order = ShapeFor(OrderInMemory(y));
  const auto view = [&](const at::Tensor& tensor) { return ViewOf(tensor).Permuted(order); };
  const DrawingFrom generator({});
  ops::Dropout(call, view(x), {view(y), view(mask)}, call.real(1));
  return {y, mask};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"uniform_"}, Drawing([](const Call& call, const ops::View& y) {
           ops::FillUniform(call, y, call.real(1), call.real(2));
         }));
  Define({"normal_"}, Drawing([](const Call& call, const ops::View& y) {
           ops::FillNormal(call, y, call.real(1), call.real(2));
         }));
  Define({"bernoulli_.float"}, Drawing([](const Call& call, const ops::View& y) {
           ops::FillBernoulli(call, y, call.real(1));
         }));
  Define({"bernoulli_.Tensor"}, DrawByProbabilities);
  Define({"exponential_"}, Drawing(DrawExponential));
  Define({"cauchy_"}, Drawing(DrawCauchy));
  Define({"geometric_"}, Drawing(DrawGeometric));
  Define({"random_.from", "random_.to"}, Drawing(DrawInteger));
  Define({"log_normal_"}, [](const Call& call) -> Results {
    Need(call.real(2) > 0);
    return {call.tensor(0).normal_(call.real(1), call.real(2), GeneratorOf(call)).exp_()};
  });
  Define({"normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"}, DrawAround);
  Define({"multinomial", "multinomial.out"}, DrawClasses);
  Define({"randperm.generator_out"}, DrawPermutation);
  Define({"native_dropout"}, DropElements);
}

}  // namespace
}  // namespace cleat::glue
