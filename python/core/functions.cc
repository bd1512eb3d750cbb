// The functions of cleat/functions.h. The elementwise ones are public as they are here; the package
// gives the others their arguments.
#include <nanobind/stl/pair.h>

#include <array>
#include <cmath>

#include "objects.h"

namespace cleat::python {
namespace {

using Optional = const std::optional<Tensor>&;
using Out = const std::optional<Written>&;
using X = const Tensor&;
using Unary = Tensor (*)(X, X);
using Binary = Tensor (*)(const Operand&, const Operand&, X);

// Unlike MatMul, the array API's takes mixed types.
Tensor PromotingMatMul(const Operand& left, const Operand& right, X out) {
  const Tensor* a = std::get_if<Tensor>(&left.value);
  const Tensor* b = std::get_if<Tensor>(&right.value);
  if (a == nullptr || b == nullptr) throw nb::type_error("matmul: a number is not a matrix");
  if (a->dtype() == b->dtype()) return MatMul(*a, *b, out);
  const DType dtype = CommonType(a->dtype(), b->dtype());
  return MatMul(Cast(*a, dtype), Cast(*b, dtype), out);
}

// Which of __add__, __radd__ and __iadd__ an operator has: the first, two, or all.
enum class Forms { kPlain, kReflected, kAll };

template <typename Function>
struct Row {
  const char* name;
  Function function;
  const char* doc = "";
  const char* operator_name = nullptr;
  Forms forms = Forms::kAll;
};

constexpr auto kUnary = std::to_array<Row<Unary>>({
    {"negative", Negative, "`-x`."},
    {"abs", Abs, "The magnitude."},
    {"sign", Sign, "-1, 0 or 1."},
    {"floor", Floor, "Rounds down."},
    {"ceil", Ceil, "Rounds up."},
    {"round", Round, "Rounds to the nearest integer, and halves to the even one."},
    {"sqrt", Sqrt, "The square root."},
    {"exp", Exp, "The exponential."},
    {"expm1", Expm1, "`exp(x) - 1`, accurate near 0."},
    {"log", Log, "The natural logarithm."},
    {"log1p", Log1p, "`log(1 + x)`, accurate near 0."},
    {"sin", Sin, "The sine."},
    {"cos", Cos, "The cosine."},
    {"tanh", Tanh, "The hyperbolic tangent."},
    {"erf", Erf, "The error function."},
    {"sigmoid", Sigmoid, "`1 / (1 + exp(-x))`."},
    {"relu", Relu, "`maximum(x, 0)`."},
    {"logical_not", LogicalNot, "Where `x` is 0."},
    {"bitwise_invert", BitwiseInvert, "`~x`, of integers or truths."},
    {"isnan", IsNan, "Where `x` is NaN."},
    {"isinf", IsInf, "Where `x` is infinite."},
    {"isfinite", IsFinite, "Where `x` is neither NaN nor infinite."},
    {"softsign", Softsign},
    {"softplus", Softplus},
    {"silu", Silu},
    {"gelu", Gelu},
    {"gelu_tanh", GeluTanh},
});

constexpr auto kBinary = std::to_array<Row<Binary>>({
    {"add", Add, "`x1 + x2`.", "add"},
    {"subtract", Subtract, "`x1 - x2`.", "sub"},
    {"multiply", Multiply, "`x1 * x2`.", "mul"},
    {"divide", Divide, "`x1 / x2`, in float32 for integers.", "truediv"},
    {"floor_divide", FloorDivide, "`x1 // x2`.", "floordiv"},
    {"remainder", Remainder, "`x1 % x2`.", "mod"},
    {"pow", Power, "`x1 ** x2`.", "pow"},
    {"matmul", PromotingMatMul, "`x1 @ x2`, with the leading axes broadcast.", "matmul",
     Forms::kReflected},
    {"maximum", Maximum, "The larger of each pair. NaN wins."},
    {"minimum", Minimum, "The smaller of each pair. NaN wins."},
    {"equal", Equal, "`x1 == x2`."},
    {"not_equal", NotEqual, "`x1 != x2`."},
    {"less", Less, "`x1 < x2`.", "lt", Forms::kPlain},
    {"less_equal", LessEqual, "`x1 <= x2`.", "le", Forms::kPlain},
    {"greater", Greater, "`x1 > x2`.", "gt", Forms::kPlain},
    {"greater_equal", GreaterEqual, "`x1 >= x2`.", "ge", Forms::kPlain},
    {"bitwise_and", BitwiseAnd, "`x1 & x2`, of integers or truths.", "and"},
    {"bitwise_or", BitwiseOr, "`x1 | x2`.", "or"},
    {"bitwise_xor", BitwiseXor, "`x1 ^ x2`.", "xor"},
    {"bitwise_left_shift", LeftShift, "`x1 << x2`.", "lshift"},
    {"bitwise_right_shift", RightShift, "`x1 >> x2`, which keeps the sign.", "rshift"},
    {"logical_and", LogicalAnd, "Where neither is 0."},
    {"logical_or", LogicalOr, "Where either is not 0."},
    {"logical_xor", LogicalXor, "Where just one is not 0."},
});

constexpr auto kReductions = std::to_array<Row<Tensor (*)(X, const Axes&, X)>>({
    {"sum", Sum},
    {"mean", Mean},
    {"max", Max},
    {"min", Min},
    {"argmax", ArgMax},
    {"argmin", ArgMin},
    {"all", All},
    {"any", Any},
});

Tensor Apply(Binary function, const Operand& a, const Operand& b) {
  const WithoutGil released;
  return function(a, b, {});
}

// self = function(self, other), in self's memory unless that needs a gradient.
void Update(TensorObject& self, Binary function, const Operand& other) {
  const Tensor target = Written(self.tensor()).get();
  const Tensor* tensor = std::get_if<Tensor>(&other.value);
  const bool gives_floats = function == Divide || std::holds_alternative<double>(other.value) ||
                            (tensor != nullptr && IsFloating(tensor->dtype()));
  if (gives_floats && !IsFloating(target.dtype())) {
    throw nb::type_error("An update in place cannot store floats in a tensor of integers");
  }
  if (target.dtype() == DType::kBool && (tensor == nullptr || tensor->dtype() != DType::kBool)) {
    throw nb::type_error("An update in place cannot store integers in a tensor of truths");
  }
  const bool needs_gradient =
      IsGradEnabled() && (target.requires_grad() || (tensor != nullptr && tensor->requires_grad()));
  const Tensor result = [&] {
    const WithoutGil released;
    if (needs_gradient) return Cast(function(target, other, {}), target.dtype());
    // Two imports of one array have different blocks.
    const auto is_borrowed = [](X x) { return x.block()->place() == Place::kBorrowed; };
    const bool may_overlap = tensor != nullptr && (tensor->block() == target.block() ||
                                                   (is_borrowed(*tensor) && is_borrowed(target)));
    return may_overlap ? function(target, Clone(*tensor), target) : function(target, other, target);
  }();
  if (needs_gradient) self.Supersede(result);
}

// Left to NumPy, an operator with an array would download the tensor and lose its gradient.
using Other = nb::typed<nb::handle, Operand>;
Operand OperandBeside(const TensorObject& self, Other other, Binary function) {
  // As a number, a truth would make truths into integers.
  if (PyBool_Check(other.ptr()) &&
      (function == BitwiseAnd || function == BitwiseOr || function == BitwiseXor)) {
    const std::shared_ptr<Device> device = self.tensor().device();
    const bool truth = other.ptr() == Py_True;
    const WithoutGil released;
    return Fill(Tensor(device, {}, DType::kBool), truth);
  }
  if (std::optional<Operand> operand = ToOperand(other)) return *std::move(operand);
  if (PyLong_Check(other.ptr()))
    throw std::overflow_error("An integer operand must fit in 64 bits");
  if (!nb::hasattr(other, "__dlpack__")) throw nb::next_overload();
  const nb::object asarray = nb::module_::import_("cleat").attr("asarray");
  return nb::cast<Tensor>(asarray(other, "device"_a = DeviceObject{self.tensor().device()}));
}

template <typename Method>
void DefineOperator(const std::string& name, const Method& method) {
  nb::cpp_function_def(method, nb::scope(nb::type<TensorObject>()),
                       nb::name(("__" + name + "__").c_str()), nb::is_method(), nb::is_operator());
}

void BindOperators(const std::string& name, Binary function, Forms forms) {
  using Self = TensorObject&;
  DefineOperator(name, [=](Self self, Other other) {
    return Apply(function, self.tensor(), OperandBeside(self, other, function));
  });
  if (forms == Forms::kPlain) return;
  DefineOperator("r" + name, [=](Self self, Other other) {
    return Apply(function, OperandBeside(self, other, function), self.tensor());
  });
  if (forms == Forms::kReflected) return;
  DefineOperator("i" + name, [=](nb::pointer_and_handle<TensorObject> self, Other other) {
    Update(*self.p, function, OperandBeside(*self.p, other, function));
    return nb::typed<nb::object, Tensor>(nb::borrow(self.h));
  });
}

void BindElementwise(nb::module_& module) {
  for (const Row<Unary>& row : kUnary) {
    const std::string signature = std::string("def ") + row.name +
                                  "(x: cleat.Tensor, /, *, out: cleat.Tensor | None = None) -> "
                                  "cleat.Tensor";
    module.def(
        row.name, [function = row.function](X x, Out out) { return function(x, OrUndefined(out)); },
        nb::arg(), nb::kw_only(), "out"_a = nb::none(), nb::sig(signature.c_str()), kWithoutGil,
        row.doc);
  }
  for (const Row<Binary>& row : kBinary) {
    const std::string signature = std::string("def ") + row.name +
                                  "(x1: cleat.Tensor | float, x2: cleat.Tensor | float, /, *, out: "
                                  "cleat.Tensor | None = None) -> cleat.Tensor";
    module.def(
        row.name,
        [function = row.function](const Operand& a, const Operand& b, Out out) {
          return function(a, b, OrUndefined(out));
        },
        nb::arg(), nb::arg(), nb::kw_only(), "out"_a = nb::none(), nb::sig(signature.c_str()),
        kWithoutGil, row.doc);
    if (row.operator_name != nullptr) BindOperators(row.operator_name, row.function, row.forms);
  }
}

// Binds a function without its last parameter, `out`.
template <typename... Arguments, typename Function>
void DefineWithoutOut(nb::module_& module, const char* name, Function function) {
  module.def(
      name, [=](Arguments... arguments) { return function(arguments..., {}); }, kWithoutGil);
}

Axes Keeping(const Axes& axes, bool keeps) { return keeps ? Kept(axes) : axes; }

void BindReductions(nb::module_& module) {
  for (const auto& row : kReductions) {
    module.def(
        row.name,
        [function = row.function](X x, const Axes& axes, bool keeps) {
          return function(x, Keeping(axes, keeps), {});
        },
        "x"_a, "axis"_a.none(), "keepdims"_a, kWithoutGil);
  }
  for (const auto& row : std::to_array<Row<decltype(&Variance)>>(
           {{"variance", Variance}, {"standard_deviation", StandardDeviation}})) {
    module.def(
        row.name,
        [function = row.function](X x, const Axes& axes, bool keeps, int64_t correction) {
          return function(x, Keeping(axes, keeps), correction, {});
        },
        "x"_a, "axis"_a.none(), "keepdims"_a, "correction"_a, kWithoutGil);
  }
  module.def(
      "norm",
      [](X x, const Axes& axes, bool keeps, int order) {
        return Norm(x, Keeping(axes, keeps), order);
      },
      "x"_a, "axis"_a.none(), "keepdims"_a, "order"_a, kWithoutGil);
}

// Fill would wrap or saturate. As in PyTorch, uint8 takes the negatives of its values too.
Tensor FillIfItFits(X x, const Operand& value) {
  const DType dtype = x.dtype();
  const double* real = std::get_if<double>(&value.value);
  const int64_t* whole = std::get_if<int64_t>(&value.value);
  const bool is_checked =
      IsInteger(dtype) && (real != nullptr || (whole != nullptr && dtype != DType::kI64));
  if (is_checked) {
    const double number = real != nullptr ? std::trunc(*real) : static_cast<double>(*whole);
    const DTypeInfo& type = DTypeInfoOf(dtype);
    const double end = std::ldexp(1.0, type.digits);
    if (!(number < end && number >= (type.kind == DTypeKind::kUnsigned ? 1 - end : -end))) {
      throw std::overflow_error("The value is out of the range of the tensor's integers");
    }
  }
  return Fill(x, value);
}

void BindMaking(nb::module_& module) {
  using On = const DeviceObject&;
  module.def(
      "empty",
      [](On on, const Shape& shape, DType dtype) { return Tensor(on.device, shape, dtype); },
      kWithoutGil);
  module.def(
      "full",
      [](On on, const Shape& shape, DType dtype, const Operand& value) {
        return FillIfItFits(Tensor(on.device, shape, dtype), value);
      },
      kWithoutGil);
  module.def(
      "arange",
      [](On on, double start, double stop, double step, DType dtype) {
        return Arange(on.device, start, stop, step, dtype);
      },
      kWithoutGil);
  module.def("fill", Writing(FillIfItFits), kWithoutGil);
  module.def("fill_uniform", Writing(FillUniform), kWithoutGil);
  module.def("fill_normal", Writing(FillNormal), kWithoutGil);
  module.def("fill_bernoulli", Writing(FillBernoulli), kWithoutGil);
  module.def("fill_glorot_uniform", Writing(FillGlorotUniform), kWithoutGil);
  module.def("fill_glorot_normal", Writing(FillGlorotNormal), kWithoutGil);
  module.def("fill_he_uniform", Writing(FillHeUniform), kWithoutGil);
  module.def("fill_he_normal", Writing(FillHeNormal), kWithoutGil);
  module.def("copy", Writing(nb::overload_cast<X, X>(Copy)), kWithoutGil);
  module.def(
      "scatter_rows",
      [](const Written& to, X rows, X from) { CopyRows(to.get(), from, {.scatter = rows}); },
      kWithoutGil);
  module.def("clone", Clone, kWithoutGil);
  module.def("cast", Cast, kWithoutGil);
  module.def(
      "to", [](X x, On on) { return To(x, on.device); }, kWithoutGil);
  module.def("lower_triangle", LowerTriangle, kWithoutGil);
  module.def("upper_triangle", UpperTriangle, kWithoutGil);
  DefineWithoutOut<const std::vector<Tensor>&, int>(module, "concatenate", Concatenate);
  DefineWithoutOut<X, const std::vector<std::pair<int64_t, int64_t>>&, double>(module, "pad", Pad);
}

void BindLosses(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("mean", Reduction::kMean)
      .value("sum", Reduction::kSum)
      .value("none", Reduction::kNone);
  for (const auto& row : std::to_array<Row<decltype(&SquaredError)>>(
           {{"absolute_error", AbsoluteError},
            {"squared_error", SquaredError},
            {"sigmoid_cross_entropy", SigmoidCrossEntropy}})) {
    module.def(
        row.name,
        [function = row.function](X x, X target, Optional weights, Reduction reduction) {
          return function(x, target, {OrUndefined(weights), reduction});
        },
        "x"_a, "target"_a, "weights"_a.none(), "reduction"_a, kWithoutGil);
  }
  for (const auto& row : std::to_array<Row<decltype(&CrossEntropy)>>(
           {{"cross_entropy", CrossEntropy}, {"negative_log_likelihood", NegativeLogLikelihood}})) {
    module.def(
        row.name,
        [function = row.function](X x, X labels, Optional weights, Reduction reduction,
                                  int64_t ignored) {
          return function(x, labels, {OrUndefined(weights), reduction}, ignored);
        },
        "x"_a, "labels"_a, "weights"_a.none(), "reduction"_a, "ignored"_a, kWithoutGil);
  }
}

}  // namespace

void BindFunctions(nb::module_& module) {
  using Number = const Operand&;
  BindElementwise(module);
  BindReductions(module);
  BindMaking(module);
  BindLosses(module);
  DefineWithoutOut<X, Number, Number>(module, "clip", Clip);
  DefineWithoutOut<X, Number, Number>(module, "where", Where);
  for (const auto& row : std::to_array<Row<decltype(&Elu)>>(
           {{"leaky_relu", LeakyRelu}, {"elu", Elu}, {"dropout", Dropout}})) {
    module.def(
        row.name,
        [function = row.function](X x, double setting, Out out) {
          return function(x, setting, OrUndefined(out));
        },
        "x"_a, "setting"_a, "out"_a = nb::none(), kWithoutGil);
  }
  DefineWithoutOut<X, int>(module, "softmax", Softmax);
  DefineWithoutOut<X, int>(module, "log_softmax", LogSoftmax);
  DefineWithoutOut<X, int, X>(module, "gather", Gather);
  DefineWithoutOut<X, int, X>(module, "take", Take);
  DefineWithoutOut<X, int, X, X>(module, "scatter_add", ScatterAdd);
  module.def("nonzero", Nonzero, kWithoutGil);
  module.def("sort", Sort, kWithoutGil);
  module.def("argsort", ArgSort, kWithoutGil);
  module.def("search_sorted", SearchSorted, kWithoutGil);
  module.def("cumulative_sum", CumulativeSum, kWithoutGil);
}

}  // namespace cleat::python
