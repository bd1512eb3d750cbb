// The base of cleat.Tensor: its attributes, its gradient and views of it.
#include <array>
#include <mutex>

#include "objects.h"

namespace cleat::python {
namespace {

using Self = TensorObject&;
using Integers = nb::typed<nb::tuple, int64_t, nb::ellipsis>;

Integers ToTuple(const Shape& values) {
  nb::tuple tuple = nb::steal<nb::tuple>(PyTuple_New(values.rank()));
  for (int axis = 0; axis < values.rank(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, PyLong_FromLongLong(values[axis]));
  }
  return tuple;
}

void SetRequiresGrad(Self self, bool wanted) {
  const Tensor& x = self.tensor();
  if (wanted == x.requires_grad()) return;
  if (!wanted && !x.keeps_grad()) {
    throw InvalidArgument("requires_grad: only a leaf can be frozen; detach this tensor instead");
  }
  wanted ? static_cast<void>(x.RequireGrad()) : x.Freeze();
}

std::recursive_mutex gradients_mutex;

// Runs `fn` without the GIL, and one thread at a time: graphs that share a leaf would race for its
// gradient. Recursive, for a signal's handler.
template <typename Fn>
auto WithGradients(const Fn& fn) {
  const WithoutGil released;
  const std::lock_guard lock(gradients_mutex);
  return fn();
}

nb::typed<nb::object, std::optional<Tensor>> GradOf(const Tensor& x) {
  const Tensor gradient = x.keeps_grad() ? WithGradients([&] { return x.grad(); }) : Tensor();
  if (!gradient.defined()) return nb::none();
  nb::object object = TensorObject::Wrap(gradient);
  nb::inst_ptr<TensorObject>(object)->WriteThrough(/*for_views_too=*/true);
  return object;
}

void SetGrad(const Tensor& x, const std::optional<Tensor>& gradient) {
  if (!x.keeps_grad() && !gradient) return;
  if (!x.keeps_grad()) x.RequireGrad().Freeze();
  WithGradients([&] { gradient ? x.SetGrad(*gradient) : x.ClearGrad(); });
}

nb::typed<nb::object, Tensor> DataOf(const Tensor& x) {
  nb::object object = TensorObject::Wrap(x.Detach());
  nb::inst_ptr<TensorObject>(object)->WriteThrough(/*for_views_too=*/false);
  return object;
}

void SetData(Self self, const Tensor& value) {
  const Tensor x = self.tensor();
  if (IsSameView(x, value)) return;  // As after `x.data -= y`.
  if (self.writes_through()) return self.Supersede(value);
  const bool is_alike = x.shape() == value.shape();
  if (is_alike && x.dtype() == value.dtype() && x.device() == value.device()) {
    return self.Rebind(x.WithElements(value));
  }
  const Tensor moved = value.Detach();
  if (x.requires_grad()) moved.RequireGrad();
  if (is_alike && x.keeps_grad() && IsFloating(moved.dtype())) {
    const Tensor gradient =
        WithGradients([&] { return x.grad().defined() ? To(x.grad(), moved.device()) : Tensor(); });
    if (gradient.defined()) SetGrad(moved, gradient);
  }
  self.Rebind(moved);
}

// The view that integers, forward slices and None choose. Nothing for any other key.
std::optional<Tensor> BasicIndex(const Tensor& x, const nb::object& key) {
  const nb::tuple parts = PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : make_tuple(key);
  Tensor view = x;
  Shape shape;
  int axis = 0;
  for (const nb::handle part : parts) {
    if (part.is_none()) {
      shape.push_back(1);
      continue;
    }
    if (axis == x.rank()) return std::nullopt;
    const int64_t size = x.shape()[axis];
    if (PySlice_Check(part.ptr())) {
      const auto [begin, end, step, length] = nb::borrow<nb::slice>(part).compute(size);
      if (step < 0) return std::nullopt;
      view = Slice(view, axis, begin, end, step);
      shape.push_back(static_cast<int64_t>(length));
    } else if (int64_t i = 0; PyLong_CheckExact(part.ptr()) && nb::try_cast(part, i)) {
      if (i < -size || i >= size) return std::nullopt;
      view = Slice(view, axis, i, i == -1 ? size : i + 1);
    } else {
      return std::nullopt;
    }
    ++axis;
  }
  for (; axis < x.rank(); ++axis) shape.push_back(x.shape()[axis]);
  return shape == view.shape() && !parts.empty() ? view : Reshape(view, shape);
}

nb::object Item(const Tensor& x) {
  if (x.count() != 1) {
    throw InvalidArgument("Only a tensor of one element is a number or a truth, got shape " +
                          ToString(x.shape()));
  }
  const auto read = [&]<typename T>(T) {
    const WithoutGil released;
    return x.Item<T>();
  };
  if (IsFloating(x.dtype())) return nb::float_(read(0.0));
  if (x.dtype() == DType::kBool) return nb::bool_(read(false));
  return nb::int_(read(int64_t{0}));
}

using Gradients = std::vector<std::optional<Tensor>>;

struct PythonBackward {
  std::vector<Tensor> operator()(const Tensor& dy) const {
    // A daemon thread may never come back from Python, and must not leave the others waiting.
    gradients_mutex.unlock();
    const std::unique_ptr<std::recursive_mutex, void (*)(std::recursive_mutex*)> relock(
        &gradients_mutex, [](std::recursive_mutex* mutex) { mutex->lock(); });
    const WithGil held;
    std::vector<Tensor> gradients;
    for (const auto& gradient : nb::cast<Gradients>(CallPython(*function, nb::cast(dy)))) {
      gradients.push_back(OrUndefined(gradient));
    }
    return gradients;
  }

  std::shared_ptr<nb::object> function;
};

bool has_had_python_backward = false;  // Until then, the collector need not walk any graph.

Tensor WithPythonGradient(const Tensor& result, const std::vector<Tensor>& inputs,
                          const nb::typed<nb::callable, Gradients(Tensor)>& backward,
                          const std::vector<Tensor>& saved) {
  has_had_python_backward = true;
  return WithGradient(result, inputs, PythonBackward{DroppedWithGil<nb::object>(backward)}, saved);
}

// Shows the garbage collector the Python functions that would go with this tensor.
int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!has_had_python_backward || !nb::inst_ready(self)) return 0;
  for (const auto* backward : nb::inst_ptr<TensorObject>(self)->unrecorded().OwnedBackwards()) {
    if (const auto* own = backward->target<PythonBackward>()) Py_VISIT(own->function->ptr());
  }
  return 0;
}

// A function that gives `x` another layout, in which PyTorch might have had it already.
template <typename Function>
nb::typed<nb::object, Tensor> Relaid(const Tensor& x, const Function& function) {
  const Tensor result = [&] {
    const WithoutGil released;
    return function();
  }();
  nb::object object = TensorObject::Wrap(result);
  if (result.block() != x.block()) NoteCopyForView(x, result);
  return object;
}

// The memory from the first element of `x` to its last, as a vector.
Tensor SpanOf(const Tensor& x) {
  int64_t length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) length += (x.shape()[axis] - 1) * x.strides()[axis];
  return Tensor::OverBlock(x.device(), x.block(), {x.count() > 0 ? length : 0}, x.dtype(),
                           x.offset());
}

void BindTypes(nb::module_& module) {
  nb::enum_<DType> types(module, "dtype", "How a tensor's elements are stored.");
  for (auto type = kDTypes.rbegin(); type != kDTypes.rend(); ++type) {
    types.value(std::string(type->python_name).c_str(), type->dtype);
  }
  // In the stub, the member "bool" hides the type, hence the Literal.
  types.def_prop_ro("itemsize", SizeOf, "Bytes for each element.")
      .def_prop_ro(
          "is_floating_point", IsFloating,
          nb::for_getter(nb::sig("def is_floating_point(self) -> typing.Literal[True, False]")),
          "Whether it is one of the four floats.");
  // Assigned, since `def` would add to the overloads that enums come with.
  const auto name = [](nb::handle self) { return nb::str("cleat.{}").format(self.attr("name")); };
  types.attr("__repr__") = types.attr("__str__") = nb::cpp_function(name, nb::is_method());
  module.def("common_type", CommonType);
  module.def("is_signed_integer",
             [](DType dtype) { return DTypeInfoOf(dtype).kind == DTypeKind::kSigned; });
  module.def("digits", [](DType dtype) { return DTypeInfoOf(dtype).digits; });
}

// These only work out strides, so they keep the GIL.
void BindViews(nb::module_& module) {
  module.def("basic_index", BasicIndex, "x"_a, "key"_a.none());
  module.def("transpose", Transpose);
  module.def("permute", Permute);
  module.def("expand", Expand);
  module.def("span_of", SpanOf);
  module.def("was_made_channels_last", WasMadeChannelsLast);
  module.def("is_writable", IsWritable);
  module.def("require_writable", [](const Written& x) { x.get(); });
  module.def("shares_memory",
             [](const Tensor& a, const Tensor& b) { return a.block() == b.block(); });
}

}  // namespace

void BindTensor(nb::module_& module) {
  BindTypes(module);
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(Traverse)}, {0, nullptr}}};
  nb::class_<TensorObject>(module, "TensorBase", nb::type_slots(kSlots.data()))
      .def("__init__",
           [](TensorObject* self, const Tensor& x) { new (self) TensorObject(x.Detach()); })
      .def_prop_ro(
          "shape", [](Self self) { return ToTuple(self.tensor().shape()); },
          "The size of each axis.")
      .def_prop_ro(
          "ndim", [](Self self) { return self.tensor().rank(); }, "The number of axes, at most 8.")
      .def_prop_ro(
          "dtype", [](Self self) { return self.tensor().dtype(); }, "The type of its elements.")
      .def_prop_ro(
          "device", [](Self self) { return DeviceObject{self.tensor().device()}; },
          "The device that holds it.")
      .def(
          "numel", [](Self self) { return self.tensor().count(); }, "The number of elements.")
      .def(
          "stride", [](Self self) { return ToTuple(self.tensor().strides()); },
          "The distance between neighbours along each axis, in elements.")
      .def_prop_rw(
          "requires_grad", [](Self self) { return self.tensor().requires_grad(); }, SetRequiresGrad,
          "Whether gradients reach it. Set it on a leaf.")
      .def_prop_ro(
          "is_leaf",
          [](Self self) { return self.tensor().keeps_grad() || !self.tensor().requires_grad(); },
          "Whether no function that records gradients made it.")
      .def_prop_rw("grad", GradOf, SetGrad, nb::for_setter("value"_a.none()),
                   "A leaf's gradient, or `None`.")
      .def_prop_rw("data", DataOf, SetData,
                   "`detach()`. Assigning to it gives the tensor other memory.")
      .def(
          "backward",
          [](const Tensor& root, const std::optional<Tensor>& gradient) {
            WithGradients([&] { root.Backward(OrUndefined(gradient)); });
          },
          "gradient"_a = nb::none(),
          "Adds its gradient to that of each leaf behind it, and frees the graph.")
      .def(
          "detach", [](Self self) { return self.tensor().Detach(); },
          "The same memory, cut off from the graph.")
      .def(
          "item", [](Self self) { return Item(Tensor(self.tensor())); },
          nb::sig("def item(self) -> typing.Any"), "Its only element, as a Python number.")
      .def("_supersede", &TensorObject::Supersede);
  BindViews(module);
  module.def("reshape", [](const Tensor& x, const Shape& shape) {
    return Relaid(x, [&] { return Reshape(x, shape); });
  });
  module.def("row_major_copy", [](const Tensor& x) { return Relaid(x, [&] { return Clone(x); }); });
  module.def("with_gradient", WithPythonGradient);
  module.def("is_grad_enabled", IsGradEnabled, "Whether this thread records gradients.");
  module.def("set_grad_enabled", SetGradEnabled);
}

}  // namespace cleat::python
