#include "objects.h"

#include <unordered_map>

namespace cleat::python {
namespace {

// Python's tensors over each block. Guarded by the GIL.
struct Viewing {
  int count = 0;
  bool writes_through = false;
};
using Viewers = std::unordered_map<const Block*, Viewing>;
Viewers& viewers = *new Viewers;
Viewers::node_type& spare_entry = *new Viewers::node_type;  // Saves each op an allocation.

void Remember(const Tensor& tensor) {
  if (spare_entry.empty()) return static_cast<void>(++viewers[tensor.block()].count);
  spare_entry.key() = tensor.block();
  spare_entry.mapped() = {};
  auto outcome = viewers.insert(std::move(spare_entry));
  ++outcome.position->second.count;
  spare_entry = std::move(outcome.node);
}

void Forget(const Tensor& tensor) {
  const auto entry = viewers.find(tensor.block());
  if (--entry->second.count == 0) spare_entry = viewers.extract(entry);
}

thread_local const std::shared_ptr<Sequence>* recorded_sequence = nullptr;
thread_local uint64_t recording_number = 0;
uint64_t recordings = 0;

bool IsNumber(nb::handle object, const char* kind) {
  return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

}  // namespace

void NoteRecording(const std::shared_ptr<Sequence>* sequence) {
  recorded_sequence = sequence;
  recording_number = sequence != nullptr ? ++recordings : 0;
}

TensorObject::TensorObject(Tensor tensor)
    : tensor_(std::move(tensor)), made_in_recording_(recording_number) {
  Remember(tensor_);
}

TensorObject::~TensorObject() { Forget(tensor_); }

nb::object TensorObject::Wrap(Tensor tensor) {
  static PyObject* type = nullptr;  // No initialiser, whose lock would be held during an import.
  if (type == nullptr) {
    type = nb::getattr(nb::module_::import_("cleat._tensor"), "Tensor").release().ptr();
  }
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<TensorObject>(object)) TensorObject(std::move(tensor));
  nb::inst_mark_ready(object);
  return object;
}

const Tensor& TensorObject::tensor() const {
  if (recorded_sequence != nullptr) recorded_by_ = *recorded_sequence;
  return tensor_;
}

void TensorObject::RequireRebindable() const {
  if (recording_number != 0 ? made_in_recording_ == recording_number : recorded_by_.expired())
    return;
  throw InvalidArgument(
      "This would give other memory to a tensor that a Sequence has recorded, as do a new "
      "optimizer, its changed settings, `.data =`, `Module.to`, and an update in place that needs "
      "a "
      "gradient. Copy into it under no_grad instead, or delete the sequence first");
}

void TensorObject::Rebind(Tensor tensor) {
  RequireRebindable();
  Remember(tensor);
  Forget(tensor_);
  std::swap(tensor_, tensor);  // Dropping the old one can run Python code.
}

void TensorObject::WriteThrough(bool for_views_too) {
  (for_views_too ? viewers[tensor_.block()].writes_through : writes_through_) = true;
}

bool TensorObject::writes_through() const {
  return writes_through_ || viewers[tensor_.block()].writes_through;
}

void TensorObject::Supersede(const Tensor& result) {
  if (writes_through()) {
    const Tensor target = tensor_.Detach();
    const WithoutGil released;
    Copy(target, result.Detach());
    return;
  }
  const char* obstacle = nullptr;
  if (tensor_.keeps_grad() && tensor_.requires_grad()) {
    obstacle = "is a leaf that requires a gradient; update it under no_grad";
  } else if (viewers[tensor_.block()].count > 1 || tensor_.block()->place() == Place::kBorrowed) {
    obstacle = "shares its memory with another; write y = x + ... instead, or use no_grad";
  }
  if (obstacle != nullptr) {
    throw InvalidArgument(std::string("An update in place needs a gradient, but the tensor ") +
                          obstacle);
  }
  if (result.shape() != tensor_.shape()) {
    throw InvalidArgument("An update in place must keep the shape " + ToString(tensor_.shape()) +
                          ", got " + ToString(result.shape()));
  }
  Rebind(result);
}

Tensor Clone(const Tensor& x) {
  Tensor y = Copy(Tensor(x.device(), x.shape(), x.dtype()), x.Detach());
  if (!x.requires_grad()) return y;
  return WithGradient(y, {x}, [](const Tensor& dy) { return std::vector{dy}; });
}

bool IsSameView(const Tensor& a, const Tensor& b) {
  return a.block() == b.block() && a.offset() == b.offset() && a.dtype() == b.dtype() &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

std::optional<Operand> ToOperand(nb::handle object) noexcept try {
  if (PyFloat_Check(object.ptr()) != 0) return PyFloat_AsDouble(object.ptr());
  if (Tensor tensor; nb::try_cast(object, tensor)) return Operand(std::move(tensor));
  if (PyLong_Check(object.ptr()) != 0 || IsNumber(object, "Integral")) {
    const int64_t integer = PyLong_AsLongLong(object.ptr());
    if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return integer;
  }
  if (IsNumber(object, "Real")) return static_cast<double>(nb::float_(object));
  return std::nullopt;
} catch (const nb::python_error&) {
  return std::nullopt;
}

}  // namespace cleat::python
