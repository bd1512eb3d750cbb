#include "kernels/elementwise.h"

#include <ATen/TensorIterator.h>
#include <ATen/native/TypeProperties.h>

#include "runtime/devices.h"

namespace cleat::glue {
namespace {

ScalarType CommonTypeOf(const Call& call, const ElementwiseOp& op) {
  at::native::ResultTypeState state{};
  for (size_t i = 0; i < op.operands; ++i) {
    if (call[i].isNone()) continue;
    if (!call[i].isTensor()) {
      state = at::native::update_result_type_state(call[i].toScalar(), state);
    } else if (call[i].toTensor().defined()) {
      Need(op.types != Types::kNumbers || call[i].toTensor().scalar_type() != at::kBool);
      state = at::native::update_result_type_state(call[i].toTensor(), state);
    }
  }
  const ScalarType common = at::native::result_type(state);
  Need(op.types != Types::kFloats || c10::isFloatingType(common));
  Need(op.types != Types::kIntegers || c10::isIntegralType(common, true));
  const bool widens = op.types == Types::kToFloat && c10::isIntegralType(common, true);
  return widens ? c10::get_default_dtype_as_scalartype() : common;
}

// The first operand, if all are dense and laid out alike but for single numbers.
const at::Tensor* PlainOperand(const Call& call) {
  const at::Tensor* first = nullptr;
  for (size_t i = 0; i < call.size(); ++i) {
    if (!call[i].isTensor()) continue;
    const at::Tensor& x = call[i].toTensor();
    if (!x.defined() || x.dim() == 0) continue;
    if (first == nullptr) first = &x;
    if (x.sizes() != first->sizes() || x.strides() != first->strides()) return nullptr;
  }
  return first != nullptr && first->is_non_overlapping_and_dense() ? first : nullptr;
}

// Whether the call writes a dense `self` in place, and its other operands are elsewhere and have
// that shape or none.
bool IsPlainInPlace(const Call& call, const at::Tensor& given) {
  if (!call[0].isTensor() || !given.is_same(call[0].toTensor())) return false;
  for (size_t i = 1; i < call.size(); ++i) {
    if (!call[i].isTensor() || !call[i].toTensor().defined()) continue;
    const at::Tensor& x = call[i].toTensor();
    if (x.is_alias_of(given) || (x.dim() > 0 && x.sizes() != given.sizes())) return false;
  }
  return given.is_non_overlapping_and_dense();
}

// TensorIterator checks shapes and overlaps, and chooses the strides, as it does on any device. It
// costs a third of a launch, so the plain cases do without.
at::Tensor ResultFor(const Call& call, ScalarType type) {
  at::Tensor given = call.GivenResult();
  if (given.defined()) {
    Need(c10::canCast(type, given.scalar_type()));
    if (IsPlainInPlace(call, given)) return given;
  } else if (const at::Tensor* x = PlainOperand(call)) {
    if (x->is_contiguous()) return NewTensor(x->sizes(), type);
    // The stride of an axis of size 1 is for TensorIterator to choose.
    if (std::ranges::count(x->sizes(), 1) == 0) return NewTensor(x->sizes(), x->strides(), type);
  }
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).check_all_same_device(false).add_owned_output(given);
  config.declare_static_dtype_and_device(given.defined() ? given.scalar_type() : type,
                                         {kDeviceType, CurrentIndex()});
  for (size_t i = 0; i < call.size(); ++i) {
    if (call[i].isTensor() && call[i].toTensor().defined()) {
      config.add_owned_const_input(call[i].toTensor());
    }
  }
  return config.build().output();
}

std::pair<at::Tensor, ops::Formula> FormulaOf(const Call& call, const ElementwiseOp& op) {
  const ScalarType common = CommonTypeOf(call, op);
  const ScalarType type = op.types == Types::kCompared ? at::kBool : common;
  const DType dtype = DTypeFor(type);
  at::Tensor result = ResultFor(call, type);
  ops::Formula formula(ShapeFor(result.sizes()));
  const Expr value = op.formula(Operands(call, formula, common, op.types));
  formula.Store(ViewOf(result), result.scalar_type() == type ? value : Convert(value, dtype));
  return {std::move(result), std::move(formula)};
}

}  // namespace

Results RunElementwise(const Call& call, const ElementwiseOp& op) {
  auto [result, formula] = FormulaOf(call, op);
  ops::Map(call, std::move(formula));
  return {std::move(result)};
}

Results RunForeach(const Call& call, const ElementwiseOp& op) {
  const size_t count = call[call[0].isList() ? 0 : 1].toListRef().size();
  for (size_t i = 0; i < call.size(); ++i) {
    Need(call[i].isList() ? call[i].toListRef().size() == count
                          : !call[i].isTensor() || call.tensor(i).dim() == 0);
  }
  std::vector<at::Tensor> results;
  std::vector<ops::Formula> formulas;
  c10::SmallVector<c10::IValue, 4> member(call.size());
  for (size_t which = 0; which < count; ++which) {
    for (size_t i = 0; i < call.size(); ++i)
      member[i] = call[i].isList() ? call[i].toListRef()[which] : call[i];
    auto [result, formula] = FormulaOf(Call(call.schema(), member, call.device()), op);
    results.push_back(std::move(result));
    formulas.push_back(std::move(formula));
  }
  ops::Map(call, std::move(formulas));
  if (!call.schema().returns().empty()) return {std::move(results)};
  NoteWrites(results);
  return {};
}

void Transform(const Call& call, const at::Tensor& y, const at::Tensor& x,
               const std::function<Expr(Expr)>& fn) {
  ops::Formula formula(ShapeFor(y.sizes()));
  formula.Store(ViewOf(y), fn(formula.Input(ViewOf(x))));
  ops::Map(call, std::move(formula));
}

at::Tensor Positions(int64_t count) {
  at::Tensor positions = NewTensor({count}, at::kLong);
  ops::Formula formula({count});
  formula.Store(ViewOf(positions), formula.Position());
  ops::Map({DeviceAt(CurrentIndex()), "aten::arange"}, std::move(formula));
  return positions;
}

Expr Operands::operator[](size_t argument) const {
  const DType common = DTypeFor(common_);
  const DType arithmetic = ArithmeticFor(common);
  const c10::IValue& value = call[argument];
  if (value.isTensor() && IsOnDevice(value.toTensor())) {
    const ops::View view = ViewOf(value.toTensor());
    const Expr x = formula_.Input(view, arithmetic);
    const bool rounds = view.dtype() != common && view.dtype() != DType::kBool;
    return rounds && types_ == Types::kCompared ? Convert(x, common) : x;
  }
  ops::Scalar number = ScalarFor(value.isTensor() ? value.toTensor().item() : value.toScalar());
  Need(number.is_integer || is_floating());
  if (types_ == Types::kCompared && is_floating()) number = ops::RoundedTo(common, number.real);
  return formula_.Constant(number, arithmetic);
}

void DefineElementwise(std::initializer_list<ElementwiseOp> table) {
  for (const ElementwiseOp& op : table) {
    DefineForms(op.name, op.operands, [op](const Call& call) { return RunElementwise(call, op); });
    DefineForeach(op.name, [op](const Call& call) { return RunForeach(call, op); });
  }
}

}  // namespace cleat::glue
